"""Lengths of vectors and distances between them."""

import numpy as np


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    """(N, D) -> (N,)."""
    return np.vecdot(vectors, vectors)


def unit_length(vectors: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """(N, D) rows scaled to length 1. A zero row stays zero."""
    lengths = np.sqrt(squared_lengths(vectors))[:, None]
    return np.divide(vectors, np.where(lengths > 0, lengths, 1), out=out)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, D), (M, D) -> (N, M) squared Euclidean distances."""
    products = first @ second.T
    return np.maximum(squared_lengths(first)[:, None] + squared_lengths(second) - 2 * products, 0)
