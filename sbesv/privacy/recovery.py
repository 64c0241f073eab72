"""Estimating a user's vector from what the server stores. A cleverer method may do better, never worse."""

import numpy as np

from sbesv.sbe.hadamard import BLOCK, hadamard
from sbesv.sbe.hashing import Hasher, structure
from sbesv.sbe.key import Key


def transposed_product(key: Key, values: np.ndarray) -> np.ndarray:
    """(bits,) -> (width,): A'values / Δ, for the structured projection."""
    orders, mixing, final = structure(key)

    def transform(vector: np.ndarray) -> np.ndarray:
        result, ones, scratch = np.empty_like(vector), np.ones(BLOCK, np.float32), np.empty(BLOCK, np.float32)
        for source, target in zip(vector.reshape(-1, BLOCK), result.reshape(-1, BLOCK), strict=True):
            hadamard(source, ones, scratch, target)
        return result

    outputs = transform(np.pad(values.astype(np.float32), (0, len(final) - key.bits))) * final
    vector = np.bincount(np.arange(len(final)) % orders.shape[1], outputs, orders.shape[1]).astype(np.float32)
    for order, signs in zip(orders[::-1], mixing[::-1], strict=True):
        vector = transform(vector[np.argsort(order)]) * signs
    return vector[: key.width]


def with_key(key: Key, signs: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(S, bits) ±1 hashes or templates, or their means -> (S, width) directions from the population's centre.

    The hash of the centre under a quantiser moved by Δ/2 tells which way each bit is about to turn.
    """
    slopes = 2.0 * np.unpackbits(Hasher(key, shift=0.5)(centre[None])[0], count=key.bits) - 1
    return np.stack([transposed_product(key, row * slopes) for row in signs])


def without_key(profiles: np.ndarray, background: np.ndarray) -> np.ndarray:
    """(S, B) nearness to the public impostors, centred -> (S, width): the impostors, weighted by it."""
    return profiles @ (background - background.mean(axis=0))
