"""Kernels between clear vectors and between hashes."""

from dataclasses import dataclass

import numpy as np

from sbesv.parallel import spans, thread_each
from sbesv.vectors.geometry import squared_distances

_TILE = 512


@dataclass(frozen=True)
class Kernel:
    """On float32 vectors, or on packed hashes if `bits` is set; d is the Euclidean or the Hamming distance.

    With `gamma` it is exp(-γ d²), which on hashes is the paper's and is not a Mercer kernel. Without, it is
    the inner product, which for bits taken as ±1 / √bits is 1 - 2d.
    """

    gamma: float | None = None
    bits: int | None = None

    def squared_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._hamming(first, second) ** 2 if self.bits else squared_distances(first, second)

    def _hamming(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        from sbesv.sbe.hamming import hamming_distances  # Clear vectors need no compiled code.

        return hamming_distances(first, second, self.bits or 0)

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """N and M rows -> (N, M) float32, on one thread."""
        if self.gamma is not None:
            return np.exp(np.float32(-self.gamma) * self.squared_distances(first, second))
        return 1 - 2 * self._hamming(first, second) if self.bits else first @ second.T

    def matrix(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The same on all threads, computing only one half if `first is second`."""
        values = np.empty((len(first), len(second)), np.float32)
        symmetric = first is second

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            values[rows, columns] = block = self(first[rows], second[columns])
            if symmetric:
                values[columns, rows] = block.T

        tiles = (
            (rows, columns) for rows in spans(len(first), _TILE) for columns in spans(len(second), _TILE)
        )
        thread_each(fill, (tile for tile in tiles if not symmetric or tile[0].start <= tile[1].start))
        return values
