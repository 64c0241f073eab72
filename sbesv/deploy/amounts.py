"""How the amount of speech moves scores.

More speech makes a vector more voice and less chance, which spreads the impostors' scores by a small power of
its seconds. A fixed threshold would then accept more of them. The server must not learn the seconds, so the
client weakens what it sends to the strength of a reference amount. The powers were measured on read speech.
"""

from typing import NamedTuple

import numpy as np


class Amount(NamedTuple):
    """Seconds of speech: the least that is accepted, the reference, and where more changes nothing."""

    least: float
    reference: float
    plenty: float
    power: float

    def scale(self, seconds: np.ndarray | float) -> np.ndarray:
        """What brings scores from `seconds` of speech to the spread of the reference amount."""
        return (self.reference / np.minimum(seconds, self.plenty)) ** self.power


ENROLMENT = Amount(least=8, reference=15, plenty=300, power=0.2)
PROBE = Amount(least=1, reference=3, plenty=60, power=0.15)
