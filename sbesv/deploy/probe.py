"""Turning a recording into the one hash that the server sees."""

import numpy as np

from sbesv.deploy.amounts import PROBE
from sbesv.deploy.bundle import Speech
from sbesv.sbe.hashing import Hasher, secret_signs
from sbesv.sbe.key import Key


def make_probe(key: Key, speech: Speech) -> np.ndarray:
    """The packed hash. A long recording's vector is mixed with noise, and so passes for a shorter one's."""
    vector, kept = speech.vector, min(1.0, float(PROBE.scale(speech.seconds)))
    # Each recording gets its own noise, under a name that rounding does not change.
    noise = secret_signs(key, f"noise {speech.seconds:.2f} {vector.argmin()} {vector.argmax()}", key.width)
    mixed = kept * vector + noise * np.sqrt((1 - kept**2) * np.mean(vector**2))
    return Hasher(key)(mixed[None])[0]
