"""Random mixtures, their frames, and archives of them."""

from pathlib import Path

import numpy as np
from scipy.stats import norm

from sbesv.gmm.model import Gmm
from sbesv.io.archive import FRONT_END, create


def random_gmm(size, dimension, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    shape = size, dimension
    return Gmm(rng.dirichlet(np.full(size, 8)), spread * rng.normal(size=shape), rng.uniform(0.4, 1.6, shape))


def draw(gmm, count, seed=1):
    rng = np.random.default_rng(seed)
    k = rng.choice(gmm.size, count, p=gmm.weights)
    return rng.normal(gmm.means[k], np.sqrt(gmm.variances[k])).astype(np.float32)


def exact_logs(gmm, frames):
    """(T, K) log(w_k p_k(x_t)) from SciPy, in float64."""
    return np.log(gmm.weights) + norm.logpdf(frames[:, None], gmm.means, np.sqrt(gmm.variances)).sum(2)


def write_feats(path, utterances, front_end="mfcc"):
    """An id's speaker is its part before the hyphen."""
    with create(Path(path), "features", {}, {FRONT_END: front_end}) as writer:
        for name, frames in utterances.items():
            writer.append([name], [name.split("-")[0]], frames.astype(np.float32), [len(frames)])
