"""Running a protocol under several keys on a corpus, and measuring what it gives away."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np

from sbesv.privacy import recovery, views
from sbesv.privacy.linkage import Linkability, linkability, top1, worst
from sbesv.privacy.protocols import Protocol, Server, decisions, train_svms
from sbesv.sbe.hashing import Hasher
from sbesv.sbe.key import Key, public_secret
from sbesv.scores.metrics import Detection, eer
from sbesv.svm.kernels import Kernel
from sbesv.svm.template import signed_sums
from sbesv.vectors.geometry import unit_length

RENEWAL_RATE = 0.01


@dataclass(frozen=True)
class Corpus:
    """Background vectors (B, D), and the vectors (N, D) of other speakers, by rows.

    `enrolled[s]` are speaker s's enrolment rows. The first len(`later`) speakers also have rows from other
    sessions, which serve as tests and as a second enrolment.
    """

    background: np.ndarray
    vectors: np.ndarray
    enrolled: list[np.ndarray]
    later: list[np.ndarray]

    @cached_property
    def tests(self) -> np.ndarray:
        return np.concatenate(self.later)

    @cached_property
    def targets(self) -> np.ndarray:
        """(models, tests) bool."""
        owners = np.repeat(np.arange(len(self.later)), [len(rows) for rows in self.later])
        return np.arange(len(self.enrolled))[:, None] == owners

    def clear_eer(self) -> float:
        svms = train_svms([self.vectors[rows] for rows in self.enrolled], self.background, Kernel())
        scores = decisions(svms, Kernel(), self.vectors[self.tests])
        return eer(scores[self.targets], scores[~self.targets])


class Setting(NamedTuple):
    protocol: Protocol
    delta_factor: float
    bits: int


class Recovery(NamedTuple):
    """The median cosine of an estimate to the user's mean vector, and how often it picks out the user."""

    cosine: float
    top1: float


@dataclass(frozen=True)
class Findings:
    """Rates are fractions. `link_scores` are (pairs of keys, S, S) for each linkage function."""

    setting: Setting
    stolen_key_eers: list[float]
    separate_keys_eer: float
    old_probes_accepted: float
    link_scores: dict[str, np.ndarray]
    without_key: Recovery
    with_key: Recovery

    @property
    def stolen_key_eer(self) -> float:
        return float(np.mean(self.stolen_key_eers))

    @cached_property
    def links(self) -> dict[str, Linkability]:
        return {name: linkability(scores) for name, scores in self.link_scores.items()}

    @property
    def worst_link(self) -> Linkability:
        """Over the functions of what is stored at enrolment."""
        return worst([measures for name, measures in self.links.items() if name != views.ATTEMPTS])


def _recoveries(corpus: Corpus, key: Key, server: Server, seen: views.View) -> list[Recovery]:
    centre, users = corpus.background.mean(axis=0), len(corpus.later)
    truth, later = (
        unit_length(np.stack([corpus.vectors[rows].mean(axis=0) - centre for rows in side[:users]]))
        for side in (corpus.enrolled, corpus.later)
    )
    signs = [
        signed_sums(np.ones((1, len(rows)), np.float32), rows, key.bits)[0] for rows in server.rows[:users]
    ]
    estimates = (
        recovery.without_key(seen.profiles, corpus.background),
        recovery.with_key(key, np.stack(signs), centre),
    )
    return [
        Recovery(float(np.median(np.vecdot(estimate, truth))), top1(estimate @ later.T))
        for estimate in map(unit_length, estimates)
    ]


def audit(corpus: Corpus, setting: Setting, median: float, keys: int) -> Findings:
    """Enrol every user twice under each key, on different sessions, and link across each pair of keys.

    `median` is the background's median distance. One further key stands for an impostor's own, for the
    server's own, and for the one that a renewal has withdrawn.
    """
    protocol, factor, bits = setting
    other, *users_keys = (
        Key(
            corpus.vectors.shape[1],
            bits,
            factor * median,
            dither=protocol.dither,
            secret=public_secret(f"audit {n}"),
        )
        for n in range(keys + 1)
    )
    foreign_impostors, foreign_tests = map(Hasher(other), (corpus.background, corpus.vectors[corpus.tests]))
    linked, targets = len(corpus.later), corpus.targets
    stolen, separate, renewal, sides, recoveries = [], [], [], [], []
    for key in users_keys:
        impostors, hashes = map(Hasher(key), (corpus.background, corpus.vectors))
        users = [[hashes[rows] for rows in side] for side in (corpus.enrolled, corpus.later)]
        servers = [protocol.enrol(side, impostors, bits) for side in users]
        scores, foreign = servers[0].score(hashes[corpus.tests]), servers[0].score(foreign_tests)
        detection = Detection.of(scores, targets)
        stolen.append(detection.roc.eer())
        separate.append(eer(scores[targets], foreign[~targets]))
        renewal.append(np.mean(foreign[targets] >= detection.false_accept_threshold(RENEWAL_RATE)))
        whole = (views.view(*side, foreign_impostors, bits) for side in zip(servers, users, strict=True))
        sides.append([views.View(*(part[:linked] for part in one)) for one in whole])
        recoveries.append(_recoveries(corpus, key, servers[0], sides[-1][0]))
    compared = [views.compare(first[0], second[1], bits) for first, second in permutations(sides, 2)]
    link_scores = {name: np.stack([pair[name] for pair in compared]) for name in compared[0]}
    recovered = (Recovery(*means) for means in np.mean(recoveries, axis=0).tolist())
    return Findings(
        setting, stolen, float(np.mean(separate)), float(np.mean(renewal)), link_scores, *recovered
    )
