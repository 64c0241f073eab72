"""A trained chain of centring, NAP, whitening, PCA, LDA, WCCN and length normalisation, as a few arrays."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sbesv.vectors.geometry import unit_length


@dataclass(frozen=True)
class Transform:
    """y = P (I - V'V) (x - mean), then scaled to length 1 if `length_norm`. The arrays are float32.

    mean: (D,). nuisance: V, (R, D) orthogonal rows, of length 1 for NAP and less for whitening.
    projection: P, (E, D). None leaves a step out.
    """

    mean: np.ndarray
    nuisance: np.ndarray | None = None
    projection: np.ndarray | None = None
    length_norm: bool = False

    @property
    def width(self) -> int:
        """The values in a transformed vector."""
        return len(self.mean if self.projection is None else self.projection)

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, width) float32."""
        result = np.subtract(vectors, self.mean, dtype=np.float32)
        if self.nuisance is not None:
            result -= result @ self.nuisance.T @ self.nuisance
        if self.projection is not None:
            result = result @ self.projection.T
        return unit_length(result, out=result) if self.length_norm else result

    def then(self, matrix: np.ndarray) -> "Transform":
        """These linear steps and then `matrix`, (E, width), as one projection."""
        if self.projection is not None:
            matrix = matrix @ self.projection
        if self.nuisance is not None:
            matrix = matrix - matrix @ self.nuisance.T @ self.nuisance
        return Transform(self.mean, projection=matrix.astype(np.float32))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Transform":
        """The inverse of `to_arrays`."""
        length_norm = bool(arrays["length_norm"])
        return cls(arrays["mean"], arrays.get("nuisance"), arrays.get("projection"), length_norm)
