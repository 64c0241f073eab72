"""MAP adaptation of the means (Reynolds, Quatieri and Dunn, 2000), as supervectors."""

import numpy as np

from sbesv.gmm.model import Gmm
from sbesv.gmm.stats import Stats


def supervector(ubm: Gmm, stats: Stats, relevance: float) -> np.ndarray:
    """(K D,) float32 (mean - UBM mean) sqrt(weight / variance), component by component.

    The adapted mean is (Σγx + relevance * UBM mean) / (Σγ + relevance).
    """
    counts = stats.counts[:, None]
    shifts = (stats.first - counts * ubm.means) / (counts + relevance)
    return (shifts * ubm.supervector_scale).astype(np.float32).ravel()


def adapted_means(ubm: Gmm, supervector: np.ndarray) -> np.ndarray:
    """The (K, D) means that a supervector stands for."""
    return ubm.means + supervector.reshape(ubm.means.shape) / ubm.supervector_scale
