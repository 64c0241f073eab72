"""One two-class SVM from LIBSVM, which is given only the impostors that matter."""

from collections.abc import Callable
from ctypes import POINTER, c_double
from typing import NamedTuple

import numpy as np
from libsvm import svm

_TOLERANCE = 1e-5
_FIRST_ROWS = 384
_NODE = np.dtype(svm.svm_node)


class Solution(NamedTuple):
    """f(x) = Σ positive_i k(p_i, x) + Σ negative_j k(background[rows_j], x) + bias. The weights are α y."""

    positive: np.ndarray
    rows: np.ndarray
    negative: np.ndarray
    bias: float


def _libsvm(blocks: list[list[np.ndarray]], positives: int, cost: float) -> tuple[np.ndarray, float]:
    """α y, (N,), and the bias, for an (N, N) kernel in blocks whose first rows are the positives."""
    gram = np.block(blocks)
    size = len(gram)
    # LIBSVM's own conversion takes a hundred times as long as its solver, so its nodes are laid out here.
    nodes = np.empty((size, size + 2), _NODE)
    nodes["index"] = np.r_[: size + 1, -1]
    nodes["value"][:, 0], nodes["value"][:, 1:-1] = np.arange(1, size + 1), gram
    labels = np.where(np.arange(size) < positives, 1.0, -1.0)
    starts = np.arange(size, dtype=np.intp) * nodes.strides[0] + nodes.ctypes.data
    problem = svm.svm_problem([], [])
    problem.l, problem.y = size, labels.ctypes.data_as(POINTER(c_double))
    problem.x = starts.ctypes.data_as(POINTER(POINTER(svm.svm_node)))
    model = svm.toPyModel(
        svm.libsvm.svm_train(problem, svm.svm_parameter(f"-q -t 4 -c {cost} -e {_TOLERANCE}"))
    )
    weights = np.zeros(size)
    weights[np.array(model.sv_indices[: model.l], np.intp) - 1] = model.sv_coef[0][: model.l]
    return weights, -model.rho[0]


def solve(
    own: np.ndarray,
    cross: np.ndarray,
    background_rows: Callable[[np.ndarray], np.ndarray],
    allowed: np.ndarray,
    cost: float,
) -> Solution:
    """The C-SVM of P positives against the `allowed` ones, (B,) bool, of B background items.

    `own` (P, P) and `cross` (P, B) are kernel values, and `background_rows` gives rows of the (B, B) kernel.
    It solves on the nearest impostors and adds those inside the margin until there are none. The rest have
    α = 0 and meet the optimality conditions, so this is the solution of the full problem.
    """
    waiting = allowed.copy()
    rows, kernel_rows = np.empty(0, np.intp), []
    candidates, nearness = np.flatnonzero(waiting), cross.mean(axis=0)
    while len(candidates):
        added = np.sort(
            candidates[np.argsort(-nearness[candidates], kind="stable")[: _FIRST_ROWS + len(rows)]]
        )
        waiting[added] = False
        rows = np.r_[rows, added]
        kernel_rows.append(background_rows(added))
        among = np.concatenate([part.take(rows, axis=1) for part in kernel_rows])
        weights, bias = _libsvm([[own, cross[:, rows]], [cross[:, rows].T, among]], len(own), cost)
        parts = [cross, *kernel_rows]
        shares = np.split(weights.astype(np.float32), np.cumsum([len(part) for part in parts])[:-1])
        nearness = sum(share @ part for share, part in zip(shares, parts, strict=True)) + bias
        candidates = np.flatnonzero(waiting & (nearness > _TOLERANCE - 1))
    positive, negative = np.split(weights, [len(own)])
    return Solution(positive, rows[negative != 0], negative[negative != 0], bias)
