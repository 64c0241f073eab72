"""Two-covariance PLDA: a speaker is y ~ N(mean, B), and each of their vectors is x ~ N(y, W)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sbesv.errors import UserError
from sbesv.vectors.scatter import Labelled, Scatter, diagonalise, scatter, smoothed
from sbesv.vectors.transform import Transform


@dataclass(frozen=True)
class Plda:
    """The model in the form u = A (x - mean), where W is I and B is diag ψ. The arrays are float64.

    mean: (D,). transform: A, (E, D). psi: ψ, (E,), largest first.

    After n vectors of mean ū, the same speaker's next is N(a, diag v), with a = nψ ū / (nψ + 1) and
    v = 1 + ψ / (nψ + 1); a stranger's is N(0, I + diag ψ). The log ratio of the two is linear in u and u²,
    so it is the inner product of a model row and a test row.
    """

    mean: np.ndarray
    transform: np.ndarray
    psi: np.ndarray

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, E)."""
        return (vectors - self.mean) @ self.transform.T

    def model_rows(self, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each model's mean vector, (M, D), and number of vectors, (M,) -> (M, 2E + 1)."""
        doubt = self.psi / (counts[:, None] * self.psi + 1)
        centre, variance, stranger = counts[:, None] * doubt * self.project(means), 1 + doubt, 1 + self.psi
        constant = np.sum(np.log(stranger / variance) - centre**2 / variance, axis=1) / 2
        return np.column_stack([centre / variance, (1 / stranger - 1 / variance) / 2, constant])

    def test_rows(self, vectors: np.ndarray) -> np.ndarray:
        """(T, D) -> (T, 2E + 1)."""
        projected = self.project(vectors)
        return np.column_stack([projected, projected**2, np.ones(len(vectors))])


def estimates(vectors: Labelled, iterations: int, smoothing: float = 0.0) -> Iterator[tuple[Plda, float]]:
    """The sample covariances, then each EM iteration's model, with the log-likelihood per vector."""
    vectors.require_repeats("PLDA")
    if len(vectors.counts) < 2:
        raise UserError(
            f"{vectors.source}: has one speaker, and PLDA needs many; add speakers, or give --utt2spk"
        )
    origin = vectors.mean().astype(np.float32)
    stats = scatter(vectors.through(Transform(origin)))
    stats = Scatter(stats.counts, stats.means + origin, smoothed(stats.within, smoothing))
    within, between = stats.within / vectors.freedom, stats.between / len(vectors.classes)
    plda = Plda(origin.astype(np.float64), *diagonalise(within, between, vectors.source))
    for _ in range(iterations + 1):
        improved, objective = _em_step(plda, stats, vectors.source)
        yield plda, objective
        plda = improved


def _em_step(plda: Plda, stats: Scatter, source: object) -> tuple[Plda, float]:
    """The next model, and this one's log-likelihood per vector. Posteriors are diagonal in its space."""
    counts, total = stats.counts[:, None], stats.counts.sum()
    means, spread = plda.project(stats.means), plda.transform @ stats.within @ plda.transform.T
    gain = counts * plda.psi + 1
    volume = np.linalg.slogdet(plda.transform @ plda.transform.T)[1] - len(plda.psi) * np.log(2 * np.pi)
    objective = (volume - (np.trace(spread) + np.sum(np.log(gain) + counts * means**2 / gain)) / total) / 2

    doubt = plda.psi / gain
    speakers = counts * doubt * means
    centre, misses = speakers.mean(axis=0), means - speakers
    speakers -= centre
    between = (speakers.T @ speakers + np.diag(doubt.sum(axis=0))) / len(counts)
    within = (spread + misses.T @ (counts * misses) + np.diag(stats.counts @ doubt)) / total
    rotation, psi = diagonalise(within, between, source)
    mean = plda.mean + np.linalg.lstsq(plda.transform, centre)[0]
    return Plda(mean, rotation @ plda.transform, psi), float(objective)
