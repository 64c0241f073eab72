"""Thresholds for false-accept rates, from trials between background speakers.

A transform all but removes the voices that it was trained on, so trials between them score less than half as
high as trials between strangers. Each fold of speakers is therefore tried under a transform, and against
impostors, from the other folds alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sbesv.deploy.amounts import ENROLMENT, PROBE
from sbesv.errors import UserError
from sbesv.sbe.hashing import Hasher
from sbesv.sbe.key import Key, public_secret
from sbesv.svm import DEFAULT_COST
from sbesv.svm.kernels import Kernel
from sbesv.svm.training import Enrolment, train_templates
from sbesv.vectors.chain import Chain, train_transform
from sbesv.vectors.scatter import Labelled

_FOLDS = 4
_FOLD_MODELS = 64
_LEAST_ERRORS = 10  # A rate is offered only if this many trials exceed its threshold.
_RATES = np.array([float(f"{step}e{power}") for power in range(-6, 0) for step in (1, 1.5, 2, 3, 5)])


@dataclass(frozen=True)
class Background:
    """N untransformed vectors by `read(positions)`, and their speakers' numbers, (N,).

    All of them train the transform. Those at `impostors` are clean, with `seconds` of speech each.
    """

    read: Callable[[np.ndarray], np.ndarray]
    speakers: np.ndarray
    impostors: np.ndarray
    seconds: np.ndarray
    source: object


def _unseen(background: Background, chain: Chain | None, held_out: np.ndarray) -> np.ndarray:
    """The impostors' vectors, under a transform that has never met the `held_out` speakers."""
    vectors = background.read(background.impostors)
    if chain is None:
        return vectors
    rows = np.flatnonzero(~np.isin(background.speakers, held_out))
    classes = np.unique(background.speakers[rows], return_inverse=True)[1]
    source = f"{background.source}, less the speakers held out for calibration"
    training = Labelled(lambda span: background.read(rows[span]), vectors.shape[1], classes, source)
    return train_transform(training, chain).apply(vectors)


def _impostor_scores(background: Background, chain: Chain | None, key: Key, fold: np.ndarray) -> np.ndarray:
    """The scores between different speakers of one fold, at the reference amounts of speech."""
    hashes = Hasher(key)(_unseen(background, chain, fold))
    speakers, seconds = background.speakers[background.impostors], background.seconds
    tested, models = np.isin(speakers, fold), fold[:_FOLD_MODELS]
    owned = models[:, None] == speakers
    enrolments = (Enrolment(hashes[own]) for own in owned)
    templates = train_templates(hashes[~tested], key.bits, enrolments, len(models), DEFAULT_COST)
    scores = Kernel(bits=key.bits).matrix(np.concatenate(list(templates)), hashes[tested]) * key.bits**0.5
    scales = np.outer(ENROLMENT.scale(owned @ seconds), PROBE.scale(seconds[tested]))
    return (scores * scales)[~owned[:, tested]]


def calibrate(background: Background, chain: Chain | None, key: Key) -> np.ndarray:
    """(R, 2) rising false-accept rates of an impostor who has the key, and their falling thresholds."""
    speakers, counts = np.unique(background.speakers[background.impostors], return_counts=True)
    if len(speakers) < 2 * _FOLDS:
        raise UserError(
            f"{background.source}: has {len(speakers)} speakers, and calibration needs at least "
            f"{2 * _FOLDS}; a few hundred are better"
        )
    ranked, public = (
        speakers[np.argsort(-counts, kind="stable")],
        replace(key, secret=public_secret("calibration")),
    )
    scores = np.concatenate(
        [_impostor_scores(background, chain, public, ranked[k::_FOLDS]) for k in range(_FOLDS)]
    )
    rates = _RATES[min(np.searchsorted(_RATES, _LEAST_ERRORS / len(scores)), len(_RATES) - 1) :]
    return np.column_stack([rates, np.quantile(scores, 1 - rates)])
