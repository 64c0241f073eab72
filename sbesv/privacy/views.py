"""The linkage functions: what a server with no key can work out about each user, and compare with another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbesv.privacy.protocols import Server
from sbesv.svm.kernels import Kernel
from sbesv.vectors.geometry import class_sums, squared_distances, unit_length

ATTEMPTS = "distances between attempts"
WATCHED_ATTEMPTS = 5


class View(NamedTuple):
    """Of S users: a row of bits each, the share of ones (S, 1), standardised statistics (S, k), the centred
    nearness to the public impostors (S, B), and the mean nearness of their attempts to each other (S, 1)."""

    bits: np.ndarray
    ones: np.ndarray
    statistics: np.ndarray
    profiles: np.ndarray
    attempts: np.ndarray


def view(server: Server, attempts: Sequence[np.ndarray], own_impostors: np.ndarray, bits: int) -> View:
    """A server that was sent no impostor hashes can only use `own_impostors`, made under a key of its own."""
    kernel, counts = Kernel(bits=bits), np.array([len(rows) for rows in server.rows])
    impostors = own_impostors if server.impostors is None else server.impostors
    nearness = kernel.matrix(np.concatenate(server.rows), impostors)
    profiles = class_sums(nearness, np.repeat(np.arange(len(counts)), counts))[1] / counts[:, None]
    profiles -= profiles.mean(axis=0)
    watched = (rows[:WATCHED_ATTEMPTS] for rows in attempts)
    spread = server.statistics.std(axis=0)
    return View(
        np.stack([rows[0] for rows in server.rows]),
        np.array([[np.bitwise_count(rows).sum() / (len(rows) * bits)] for rows in server.rows]),
        (server.statistics - server.statistics.mean(axis=0)) / np.where(spread > 0, spread, 1),
        profiles - profiles.mean(axis=1, keepdims=True),
        np.array(
            [
                [(kernel(rows, rows).sum() - len(rows)) / max(len(rows) ** 2 - len(rows), 1)]
                for rows in watched
            ]
        ),
    )


def compare(first: View, second: View, bits: int) -> dict[str, np.ndarray]:
    """Each linkage function's (S, S) scores. Higher means the same person."""
    return {
        "Hamming distance": Kernel(bits=bits)(first.bits, second.bits),
        "share of ones": -np.abs(first.ones - second.ones.T),
        "template statistics": -np.sqrt(squared_distances(first.statistics, second.statistics)),
        "impostor profile": unit_length(first.profiles) @ unit_length(second.profiles).T,
        ATTEMPTS: -np.abs(first.attempts - second.attempts.T),
    }
