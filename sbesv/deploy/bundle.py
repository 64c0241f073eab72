"""The public system that every client shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
    """A recording as a (D,) vector, and the seconds of it that the first front end took for speech."""

    vector: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Bundle:
    """How recordings become vectors, how keys are made, and the (R, 2) `thresholds` of `calibrate`."""

    parts: Sequence[Part]
    relevance: float
    transform: Transform | None
    bits: int
    delta: float
    thresholds: np.ndarray

    @property
    def width(self) -> int:
        """The values in a vector."""
        return self.transform.width if self.transform else sum(part.ubm.means.size for part in self.parts)

    def new_key(self) -> Key:
        return Key(self.width, self.bits, self.delta)

    def speech(self, features: Sequence[np.ndarray]) -> Speech:
        """What adapt, join-vectors and transform-vectors make of a recording's (T, F) frames, by parts."""
        supervectors = [
            supervector(part.ubm, accumulate(part.ubm, frames), self.relevance)[None]
            for part, frames in zip(self.parts, features, strict=True)
        ]
        joined = join(supervectors, [part.weight for part in self.parts])
        vector = (self.transform.apply(joined) if self.transform else joined)[0]
        return Speech(vector, len(features[0]) * self.parts[0].front_end.frame_shift / 1000)
