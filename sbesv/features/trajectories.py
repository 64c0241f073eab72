"""Compiled kernels that follow each cepstrum through time: RASTA, deltas and normalisation."""

import numpy as np

from sbesv.jit import kernel

RASTA_POLE = 0.98
MIN_VARIANCE = 1e-10  # A value that never changes is left near 0.


@kernel
def _delta(padded: np.ndarray, out: np.ndarray) -> None:
    """out_t = Σ_k k (x_(t+k) - x_(t-k)) / 2Σ_k k², where `padded` has the window's reach at each end of x."""
    reach = (len(padded) - len(out)) // 2
    for t in range(len(out)):
        out[t] = 0
    for k in range(1, reach + 1):
        weight = np.float32(3 * k / (reach * (reach + 1) * (2 * reach + 1)))
        after, before = padded[reach + k :], padded[reach - k :]
        for t in range(len(out)):
            out[t] += weight * (after[t] - before[t])


@kernel
def _pad(row: np.ndarray, before: float, after: float, out: np.ndarray) -> None:
    reach = (len(out) - len(row)) // 2
    middle = out[reach:]
    for t in range(len(row)):
        middle[t] = row[t]
    for k in range(reach):
        out[k], middle[len(row) + k] = before, after


@kernel
def _mean(row: np.ndarray) -> float:
    total = 0.0
    for t in range(len(row)):
        total += row[t]
    return total / len(row)


@kernel
def rasta(cepstra: np.ndarray) -> None:
    """Filter each row in place by 0.1 (2z² + z - 1/z - 2/z²) / (1 - 0.98/z), a leaky sum of its deltas.

    A row is taken to rest at its mean outside the recording, so an offset leaves no transient.
    """
    frames = cepstra.shape[1]
    padded, slopes = np.empty(frames + 8, np.float32), np.empty(frames + 4, np.float32)
    for c in range(len(cepstra)):
        mean = np.float32(_mean(cepstra[c]))
        _pad(cepstra[c], mean, mean, padded)
        _delta(padded, slopes)
        pole = np.float32(RASTA_POLE)
        state = pole * slopes[0] + slopes[1]
        for t in range(frames):
            state = pole * state + slopes[t + 2]
            cepstra[c, t] = state


@kernel
def finish(
    cepstra: np.ndarray, kept: np.ndarray, order: int, reach: int, centred: int, scaled: bool
) -> np.ndarray:
    """The frames `kept` of `cepstra` (C, T) and of their deltas up to `order`, as (kept, C (order + 1)).

    The first `centred` values lose their means, and if `scaled` get unit variance. `cepstra` is overwritten.
    """
    count, frames = cepstra.shape
    rows = np.empty((count * (order + 1), len(kept)), np.float32)
    padded = np.empty(frames + 2 * reach, np.float32)
    for d in range(len(rows)):
        source, row = cepstra[d % count], rows[d]
        if d >= count:
            _pad(source, source[0], source[-1], padded)
            _delta(padded, source)
        for t in range(len(row)):
            row[t] = source[np.uint64(kept[t])]
        if d < centred:
            mean, squares = np.float32(_mean(row)), 0.0
            for t in range(len(row)):
                squares += (row[t] - mean) * (row[t] - mean)
            scale = np.float32(1 / np.sqrt(max(squares / len(row), MIN_VARIANCE)) if scaled else 1.0)
            for t in range(len(row)):
                row[t] = (row[t] - mean) * scale
    out = np.empty((len(kept), len(rows)), np.float32)
    for t in range(len(kept)):
        for d in range(len(rows)):
            out[t, d] = rows[d, t]
    return out
