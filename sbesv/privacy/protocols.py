"""What a server ends up holding under our protocol and under the paper's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sbesv.sbe.step import median_pair
from sbesv.svm import DEFAULT_COST
from sbesv.svm.kernels import Kernel
from sbesv.svm.models import Svms
from sbesv.svm.training import Enrolment, Trainer, train_templates


class Server(NamedTuple):
    """The enrolments of S users under one key.

    rows: each user's stored rows of bits. statistics: (S, k) numbers read off each model.
    impostors: the background's hashes under that key, if the server has them. score: (T, bytes) -> (S, T).
    """

    rows: Sequence[np.ndarray]
    statistics: np.ndarray
    impostors: np.ndarray | None
    score: Callable[[np.ndarray], np.ndarray]


def train_svms(users: Sequence[np.ndarray], background: np.ndarray, kernel: Kernel) -> list[Svms]:
    return list(Trainer(background, kernel, len(users), DEFAULT_COST).train(map(Enrolment, users)))


def decisions(batches: list[Svms], kernel: Kernel, tests: np.ndarray) -> np.ndarray:
    """(S, T) decision values."""
    return np.vstack(
        [weights @ kernel.matrix(support, tests) + bias[:, None] for support, weights, bias in batches]
    )


def template_server(users: Sequence[np.ndarray], background: np.ndarray, bits: int) -> Server:
    """Ours: one template a user. It has no bias, norm or weights, so the statistics are of its bits."""
    batches = train_templates(background, bits, map(Enrolment, users), len(users), DEFAULT_COST)
    templates = np.concatenate(list(batches))
    ones = np.bitwise_count(templates)
    neighbours = np.bitwise_count(templates ^ (templates >> 1)).mean(axis=1)
    statistics = np.column_stack([ones.std(axis=1), np.abs(ones - 4.0).mean(axis=1), neighbours])
    return Server(
        list(templates[:, None]), statistics, None, lambda tests: Kernel(bits=bits).matrix(templates, tests)
    )


def paper_server(users: Sequence[np.ndarray], background: np.ndarray, bits: int) -> Server:
    """The paper's: the user uploads their own hashes and the impostors', and the server trains on them."""
    sample = background[:: 1 + len(background) // 400]
    kernel = Kernel(
        1 / median_pair(Kernel(bits=bits).squared_distances(sample, sample), "the background"), bits
    )
    svms = train_svms(users, background, kernel)
    statistics = np.vstack(
        [
            np.c_[bias, np.abs(weights).sum(axis=1), np.count_nonzero(weights, axis=1)]
            for _, weights, bias in svms
        ]
    )
    return Server(users, statistics, background, lambda tests: decisions(svms, kernel, tests))


class Protocol(NamedTuple):
    name: str
    dither: str
    enrol: Callable[[Sequence[np.ndarray], np.ndarray, int], Server]


DEFAULT = Protocol("default", "full", template_server)
PAPER = Protocol("paper", "paper", paper_server)
