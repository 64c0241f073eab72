"""All that the server computes."""

import numpy as np


def score(template: np.ndarray, probe: np.ndarray) -> float:
    """t·h / √bits of two packed rows of bits, taken as ±1. Under different keys it is standard normal."""
    bits = 8 * template.size
    return (bits - 2 * int(np.bitwise_count(template ^ probe).sum())) / bits**0.5


def threshold(thresholds: np.ndarray, rate: float) -> float:
    """The threshold for a false-accept rate within the range of the (R, 2) table of rates and thresholds."""
    return float(np.interp(np.log(rate), np.log(thresholds[:, 0]), thresholds[:, 1]))
