"""Turning recordings into the template that the server keeps."""

from collections.abc import Iterable, Sequence

import numpy as np

from sbesv.deploy.amounts import ENROLMENT
from sbesv.deploy.bundle import Speech
from sbesv.sbe.hashing import Hasher
from sbesv.sbe.key import Key
from sbesv.svm import DEFAULT_COST
from sbesv.svm.training import Enrolment, train_templates


def make_template(key: Key, recordings: Sequence[Speech], impostors: Iterable[np.ndarray]) -> np.ndarray:
    """The packed template, from the user's recordings and blocks of (N, D) impostor vectors.

    Flipping a secret share q of its bits scales every score by 1 - 2q, which levels a long enrolment.
    """
    hasher = Hasher(key)
    background = np.concatenate([hasher(block) for block in impostors])
    own = Enrolment(hasher(np.stack([one.vector for one in recordings])))
    ((template,),) = train_templates(background, key.bits, [own], 1, DEFAULT_COST)
    flipped = (1 - ENROLMENT.scale(sum(one.seconds for one in recordings))) / 2
    return template ^ np.packbits(np.frombuffer(key.stream("flips", 2 * key.bits), "<u2") < flipped * 2**16)
