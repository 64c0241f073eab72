"""Trained SVMs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Svms(NamedTuple):
    """M models over S shared support items: f_m(x) = Σ_s weights[m, s] k(support[s], x) + bias[m]."""

    support: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


def joined(parts: Iterable[Svms]) -> Svms:
    """The models of one or more parts in turn, holding each distinct support item once."""
    places: dict[bytes, int] = {}
    blocks, biases = [], []
    for support, weights, bias in parts:
        blocks.append((weights, [places.setdefault(item.tobytes(), len(places)) for item in support]))
        biases.append(bias)
    merged = np.zeros((sum(map(len, biases)), len(places)), np.float32)
    for rows, (weights, columns) in zip(
        np.split(merged, np.cumsum([len(bias) for bias in biases])[:-1]), blocks, strict=True
    ):
        np.add.at(rows.T, np.array(columns, np.intp), weights.T)
    items = np.frombuffer(b"".join(places), support.dtype).reshape(-1, support.shape[1])
    return Svms(items, merged, np.concatenate(biases))
