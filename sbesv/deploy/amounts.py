"""How the amount of speech moves scores.

A vector from d seconds of speech is about d / (d + τ) voice, and the rest is chance. So more speech spreads
the impostors' scores by √(d / (d + τ)), and a fixed threshold would accept more of them. The server must not
learn d, so the client weakens what it sends to the strength of a reference amount.
"""

from typing import NamedTuple

import numpy as np


class Amount(NamedTuple):
    """Seconds of speech: the least that is accepted, the reference, and τ."""

    least: float
    reference: float
    half: float

    def scale(self, seconds: np.ndarray | float) -> np.ndarray:
        """What brings scores from `seconds` of speech to the spread of the reference amount."""
        return np.sqrt((1 + self.half / seconds) / (1 + self.half / self.reference))


ENROLMENT = Amount(least=8, reference=20, half=10)
PROBE = Amount(least=1, reference=5, half=4)
