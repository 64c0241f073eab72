"""The total-variability model: an utterance's means are the UBM's plus offset + T w, with w ~ N(0, I).

Means are in units of the UBM's standard deviations, which stay fixed. K components, F features, rank R.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from sbesv.parallel import spans, thread_each, thread_map

_DEAD = 1e-3  # A component with fewer frames than this keeps its rows of T.


class Batch(NamedTuple):
    """The statistics of B utterances, float32. counts: (B, K). first: (B, K, F), Σ γ (x - μ) / σ."""

    counts: np.ndarray
    first: np.ndarray


@dataclass(frozen=True)
class Extractor:
    """offset: (K, F). loadings: T, (K, F, R). Both float32."""

    offset: np.ndarray
    loadings: np.ndarray

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]


@dataclass(frozen=True)
class Moments:
    """Sums over utterances, float64, from which EM makes the next extractor. Triangles are packed by rows."""

    utterances: np.ndarray  # (1,)
    objective: np.ndarray  # (1,): the log-likelihood less the UBM's, given the UBM's alignment.
    counts: np.ndarray  # (K,): Σ n
    ivectors: np.ndarray  # (R,): Σ E[w]
    second: np.ndarray  # (R (R + 1) / 2,): Σ E[ww']
    weighted: np.ndarray  # (K, R (R + 1) / 2): Σ n E[ww']
    cross: np.ndarray  # (K F, R): Σ (first - n offset) E[w]'

    @property
    def gain(self) -> float:
        """The objective per frame."""
        return float(self.objective[0] / self.counts.sum()) if self.counts.any() else 0.0


@cache
def _triangle(rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each packed value lies in a flat (R, R) matrix, and each value of the matrix in the packed."""
    rows, columns = np.tril_indices(rank)
    positions = np.empty((rank, rank), np.intp)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return rows * rank + columns, positions


def _pack(matrix: np.ndarray) -> np.ndarray:
    return matrix.take(_triangle(len(matrix))[0])


def _unpack(packed: np.ndarray, rank: int) -> np.ndarray:
    return packed.take(_triangle(rank)[1])


def _grams(extractor: Extractor) -> np.ndarray:
    """(K, R (R + 1) / 2) float32: T_k' T_k, so that one product gives a whole batch's precisions."""
    grams = np.empty((len(extractor.loadings), len(_triangle(extractor.rank)[0])), np.float32)

    def fill(components: slice) -> None:
        for loadings, gram in zip(extractor.loadings[components], grams[components], strict=True):
            gram[:] = _pack(loadings.T.copy() @ loadings)

    thread_each(fill, spans(len(grams), 32))
    return grams


def _posteriors(extractor: Extractor, grams: np.ndarray, batch: Batch) -> tuple[np.ndarray, ...]:
    """The residuals f = first - n offset, (B, K F); b = T' f, (B, R); L = I + Σ n_k T_k' T_k, packed.

    An utterance's w is N(L⁻¹ b, L⁻¹).
    """
    residuals = (batch.first - batch.counts[:, :, None] * extractor.offset).reshape(len(batch.counts), -1)
    precisions = batch.counts @ grams
    precisions[:, _triangle(extractor.rank)[1].diagonal()] += 1
    return residuals, residuals @ extractor.loadings.reshape(-1, extractor.rank), precisions


def extract(extractor: Extractor, batches: Iterable[Batch]) -> Iterator[np.ndarray]:
    """Each batch's i-vectors, the posterior means: (B, R) float32."""
    grams = _grams(extractor)

    def solve(batch: Batch) -> np.ndarray:
        _, linear, precisions = _posteriors(extractor, grams, batch)
        pairs = zip(precisions, linear, strict=True)
        return np.array([np.linalg.solve(_unpack(packed, extractor.rank), b) for packed, b in pairs])

    return thread_map(solve, batches)


def initial(components: int, features: int, rank: int) -> Extractor:
    """A fixed random start, under which a mean varies by a third of a standard deviation."""
    loadings = np.random.default_rng(0).standard_normal((components, features, rank), np.float32)
    return Extractor(np.zeros((components, features), np.float32), loadings / (3 * rank**0.5))


def accumulate(extractor: Extractor, batches: Iterable[Batch]) -> Moments:
    """The E step."""
    grams, rank = _grams(extractor), extractor.rank
    shapes = 1, 1, len(grams), rank, grams.shape[1], grams.shape, (extractor.offset.size, rank)
    utterances, objective, counts, ivectors, second, weighted, cross = map(np.zeros, shapes)

    def infer(batch: Batch) -> tuple[np.ndarray, ...]:
        residuals, linear, packed = _posteriors(extractor, grams, batch)
        means = np.empty_like(linear)
        shift = (
            batch.first.sum(0, np.float64) - batch.counts.sum(0, np.float64)[:, None] * extractor.offset / 2
        )
        gain = np.sum(shift * extractor.offset)
        for mean, b, triangle in zip(means, linear, packed, strict=True):
            precision = _unpack(triangle, rank).astype(np.float64)
            covariance = np.linalg.inv(precision)
            mean[:] = exact = covariance @ b
            gain += (exact @ b - np.linalg.slogdet(precision)[1]) / 2
            triangle[:] = _pack(covariance + np.outer(exact, exact))
        return batch.counts, residuals, means, packed, gain

    for occupancy, residuals, means, seconds, gain in thread_map(infer, batches):
        utterances += len(means)
        objective += gain
        counts += occupancy.sum(0, np.float64)
        ivectors += means.sum(0, np.float64)
        second += seconds.sum(0, np.float64)
        _add_product(weighted, occupancy, seconds)
        _add_product(cross.T, means, residuals)
    return Moments(utterances, objective, counts, ivectors, second, weighted, cross)


def _add_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """total += left' right, a cache-sized block of columns at a time."""

    def add(columns: slice) -> None:
        total[:, columns] += left.T @ right[:, columns]

    thread_each(add, spans(total.shape[1], max(256, (1 << 19) // len(total))))


def update(extractor: Extractor, moments: Moments) -> Extractor:
    """The M step, T_k = cross_k weighted_k⁻¹, then minimum divergence.

    The latter moves the mean and covariance of the training i-vectors into the offset and T, so that their
    prior is N(0, I) again. Neither step can lower the objective.
    """
    rank, cross = extractor.rank, moments.cross.reshape(extractor.loadings.shape)
    mean = moments.ivectors / moments.utterances
    factor = np.linalg.cholesky(_unpack(moments.second, rank) / moments.utterances - np.outer(mean, mean))
    offset, loadings = extractor.offset.copy(), extractor.loadings.copy()

    def solve(components: slice) -> None:
        for k in range(components.start, components.stop):
            if moments.counts[k] > _DEAD:
                loadings[k] = np.linalg.solve(_unpack(moments.weighted[k], rank), cross[k].T).T
            offset[k] += loadings[k] @ mean
            loadings[k] = loadings[k] @ factor

    thread_each(solve, spans(len(loadings), 16))
    return Extractor(offset, loadings)
