"""Vector archives and speakers with known covariances, for the tests of the vector back ends."""

from pathlib import Path

import numpy as np

from sbesv.io.archive import FRONT_END, UBM, Archive, create
from sbesv.vectors.scatter import Labelled

STAMPS = {FRONT_END: "mfcc", UBM: "ubm"}


def write_vectors(name, rows, classes=None, ids=None, kind="vectors", stamps=STAMPS):
    ids = [f"u{number}" for number in range(len(rows))] if ids is None else ids
    with create(Path(name), kind, {}, stamps) as writer:
        writer.append(ids, ids if classes is None else [f"s{one}" for one in classes], np.float32(rows))
    return name


def rows_of(name):
    return Archive(Path(name)).read()


def labelled(rows, classes):
    return Labelled(np.float32(rows).__getitem__, rows.shape[1], np.asarray(classes))


def speakers(counts, width, seed=0):
    """Vectors in shuffled order, their classes, and the mean and the two covariances that made them."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    between, within = rng.normal(size=(2, width, width)) / np.sqrt(width) + np.eye(width)
    mean = 5 * rng.normal(size=width)
    voices = rng.normal(size=(len(counts), width)) @ between
    rows = mean + voices[classes] + rng.normal(size=(len(classes), width)) @ within
    return np.float32(rows), classes, (mean, between.T @ between, within.T @ within)


def within_scatter(rows, classes):
    centred = np.concatenate([rows[classes == one] - rows[classes == one].mean(0) for one in set(classes)])
    return np.float64(centred).T @ centred
