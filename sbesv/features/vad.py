"""Energy-based voice activity detection. Every level is relative to the recording's own."""

import math

import numpy as np

_DECIBEL = math.log(10) / 10
_CLICK_FRAMES = 15  # So many frames may be louder than the speech without moving its level.
_SPEECH_SPAN = 40 * _DECIBEL  # Frames further below the loudest speech say nothing of its level.
_CLICK_RISE = 20 * _DECIBEL
_SURE_SPAN = 10 * _DECIBEL  # Frames this near the speech level are speech, however high the noise.


def speech_frames(log_energy: np.ndarray, span: float, noise_margin: float) -> np.ndarray:
    """The positions of the frames that are speech, given (T,) natural logarithms of energy.

    The speech level is the 95th percentile of the loud frames, so neither a click nor long pauses move it.
    Speech lies within `span` dB below that level, `noise_margin` dB above the frames' 5th percentile
    if a margin is given, and not so far above the level as to be a click.
    """
    ordered = np.sort(log_energy)
    last = len(ordered) - 1
    peak = last - min(_CLICK_FRAMES, last // 4)
    loud = last - int(ordered.searchsorted(ordered[peak] - _SPEECH_SPAN))
    level = float(ordered[min(peak, last - loud // 20)])
    threshold = level - span * _DECIBEL
    if noise_margin:
        above_noise = float(ordered[last // 20]) + noise_margin * _DECIBEL
        threshold = max(threshold, min(above_noise, level - _SURE_SPAN))
    return ((log_energy >= threshold) & (log_energy <= level + _CLICK_RISE)).nonzero()[0]
