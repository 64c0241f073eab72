"""Choosing Δ. The paper's values mean nothing without its σ and scaling, so distances are measured."""

import numpy as np

from sbesv.errors import UserError
from sbesv.vectors.geometry import squared_distances


def median_pair(squared: np.ndarray, source: object) -> float:
    """The median of an (N, N) matrix of squared distances, over its N (N - 1) / 2 pairs."""
    pairs = squared[np.triu_indices(len(squared), 1)]
    if not (len(pairs) and (median := float(np.median(pairs))) > 0):
        raise UserError(
            f"{source}: has too few different items to measure distances between speakers; "
            "give an archive of many background recordings"
        )
    return median


def median_distance(vectors: np.ndarray, source: object) -> float:
    """The median Euclidean distance between (N, D) vectors."""
    centred = vectors - vectors[:1]  # Vectors far from the origin would lose their distances to rounding.
    return median_pair(squared_distances(centred, centred), source) ** 0.5
