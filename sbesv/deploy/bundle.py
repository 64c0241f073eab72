"""The public system that every client shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sbesv.deploy.fit import misfit
from sbesv.features.frontend import FrontEnd
from sbesv.gmm.adapt import supervector
from sbesv.gmm.model import Gmm
from sbesv.gmm.stats import accumulate
from sbesv.sbe.key import Key
from sbesv.vectors.geometry import join
from sbesv.vectors.transform import Transform


class Part(NamedTuple):
    """One of the systems whose supervectors are joined."""

    front_end: FrontEnd
    ubm: Gmm
    weight: float


class Speech(NamedTuple):
    """A recording: its (D,) vector, its seconds of speech by the first part, and each part's (K,) counts."""

    vector: np.ndarray
    seconds: float
    counts: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class Bundle:
    """How recordings become vectors, how keys are made, and the (R, 2) `thresholds` of `calibrate`."""

    parts: Sequence[Part]
    relevance: float
    transform: Transform | None
    bits: int
    delta: float
    thresholds: np.ndarray
    misfit_limit: float

    @property
    def width(self) -> int:
        """The values in a vector."""
        return self.transform.width if self.transform else sum(part.ubm.means.size for part in self.parts)

    def new_key(self) -> Key:
        return Key(self.width, self.bits, self.delta)

    def speech(self, features: Sequence[np.ndarray]) -> Speech:
        """What adapt, join-vectors and transform-vectors make of a recording's (T, F) frames, by parts."""
        ubms = [part.ubm for part in self.parts]
        stats = list(map(accumulate, ubms, features))
        supervectors = [
            supervector(ubm, one, self.relevance)[None] for ubm, one in zip(ubms, stats, strict=True)
        ]
        joined = join(supervectors, [part.weight for part in self.parts])
        vector = (self.transform.apply(joined) if self.transform else joined)[0]
        seconds = len(features[0]) * self.parts[0].front_end.frame_shift / 1000
        return Speech(vector, seconds, [one.counts for one in stats])

    def misfit(self, recordings: Sequence[Speech]) -> float:
        """Of the recordings together, to set against `misfit_limit`."""
        counts = [np.sum(part, axis=0) for part in zip(*(one.counts for one in recordings), strict=True)]
        return misfit([part.ubm for part in self.parts], counts)
