"""Compiled kernels from samples to cepstra.

Frames lie along the last axis, and every inner loop runs over them: the compiler then gives each frame a
lane of a vector register, whatever the processor's width, and no step needs a shuffle.
"""

import numpy as np

from sbesv.jit import kernel

LANES = 64  # Frames transformed together. Their spectra stay in the first-level cache.

_EMPTY = np.float32(np.finfo(np.float64).eps)  # What python_speech_features takes for an energy of zero.
_FLAT = np.float32(1e-4)  # A constant that has been resampled varies by less than this share of itself.


@kernel
def _phases(samples: np.ndarray, emphasis: float, out: np.ndarray) -> None:
    """out[p, h] = pre-emphasised sample h * shift + p, or 0 past the end. samples[0] precedes sample 0."""
    shift, hops = out.shape
    for hop in range(hops):
        part = samples[hop * shift : (hop + 1) * shift + 1]
        for phase in range(len(part) - 1):
            out[phase, hop] = part[phase + 1] - emphasis * part[phase]
        for phase in range(max(len(part) - 1, 0), shift):
            out[phase, hop] = 0


@kernel
def _load(phases: np.ndarray, window: np.ndarray, real: np.ndarray, imag: np.ndarray) -> None:
    """Windowed frames as complex sequences of half the length (even + i odd), in bit-reversed order."""
    half, lanes = real.shape
    row = hop = phase = 0
    for n in range(2 * half):
        target = imag if n & 1 else real
        weight = window[n] if n < len(window) else np.float32(0)
        for f in range(lanes):
            target[row, f] = weight * phases[phase, np.uint64(hop + f)]
        if n + 1 < len(window):
            hop, phase = (hop + 1, 0) if phase + 1 == len(phases) else (hop, phase + 1)
        if n & 1:  # Count with the carry running from the top bit down.
            bit = half >> 1
            while row & bit:
                row, bit = row ^ bit, bit >> 1
            row |= bit


@kernel
def _fft(real: np.ndarray, imag: np.ndarray, twiddles: np.ndarray) -> None:
    """The radix-2 FFT of each column, in place, from bit-reversed order."""
    half, lanes = real.shape
    span = 1
    while span < half:
        stride = half // span
        for start in range(0, half, 2 * span):
            for k in range(span):
                a, b = start + k, start + k + span
                cos, sin = twiddles[0, k * stride], twiddles[1, k * stride]
                for f in range(lanes):
                    x, y = cos * real[b, f] - sin * imag[b, f], cos * imag[b, f] + sin * real[b, f]
                    u, v = real[a, f], imag[a, f]
                    real[a, f], imag[a, f], real[b, f], imag[b, f] = u + x, v + y, u - x, v - y
        span *= 2


@kernel
def _power(real: np.ndarray, imag: np.ndarray, twiddles: np.ndarray, out: np.ndarray) -> None:
    """|FFT|² of the real frames, untangled from the FFT of their half-length complex form."""
    half, lanes = real.shape
    quarter = np.float32(0.25)
    for k in range(half // 2 + 1):
        mirror = half - k if k else 0
        cos, sin = twiddles[0, k], twiddles[1, k]
        for f in range(lanes):
            u, v = real[k, f] + real[mirror, f], imag[k, f] - imag[mirror, f]
            p, q = imag[k, f] + imag[mirror, f], real[mirror, f] - real[k, f]
            x, y = cos * p - sin * q, cos * q + sin * p
            out[k, f] = quarter * ((u + x) * (u + x) + (v + y) * (v + y))
            out[half - k, f] = quarter * ((u - x) * (u - x) + (v - y) * (v - y))


@kernel
def project(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """matrix @ rows, passing over the matrix's zeros."""
    out = np.zeros((len(matrix), rows.shape[1]), np.float32)
    for i in range(len(matrix)):
        for j in range(len(rows)):
            weight = matrix[i, j]
            if weight != 0:
                for f in range(rows.shape[1]):
                    out[i, f] += weight * rows[j, f]
    return out


@kernel
def band_energies(
    samples: np.ndarray,
    frames: int,
    shift: int,
    emphasis: float,
    window: np.ndarray,
    twiddles: np.ndarray,
    bank: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`bank` times each frame's |FFT|², (rows of bank, frames); and whether each frame's samples vary.

    samples[0] is the sample before the first frame, for the pre-emphasis. Zeros pad the last frame.
    """
    half = twiddles.shape[1]
    phases = np.empty((shift, LANES + len(window) // shift), np.float32)
    real, imag = np.empty((half, LANES), np.float32), np.empty((half, LANES), np.float32)
    power = np.empty((half + 1, LANES), np.float32)
    out = np.empty((len(bank), frames), np.float32)
    for first in range(0, frames, LANES):
        _phases(samples[first * shift :], emphasis, phases)
        _load(phases, window, real, imag)
        _fft(real, imag, twiddles)
        _power(real, imag, twiddles, power)
        bands = project(bank, power)
        for band in range(len(bank)):
            for f in range(min(LANES, frames - first)):
                out[band, np.uint64(first + f)] = _EMPTY if bands[band, f] == 0 else bands[band, f]
    varies = np.zeros(frames, np.bool_)
    for frame in range(frames):
        start = 1 + frame * shift
        for n in range(start + 1, min(start + len(window), len(samples))):
            if abs(samples[n] - samples[start]) > _FLAT * abs(samples[start]):
                varies[frame] = True
                break
    return out, varies


@kernel
def all_pole_cepstra(lags: np.ndarray, count: int) -> np.ndarray:
    """(count, frames) cepstra of the all-pole models of the autocorrelations `lags`, (order + 1, frames).

    Levinson's recursion gives the predictor a, and then c_n = a_n + Σ_k (k / n) c_k a_(n-k).
    Row 0 is the prediction error's power, of which c_0 is the logarithm.
    """
    order, frames = len(lags) - 1, lags.shape[1]
    a, out = np.zeros((max(order + 1, count), frames), np.float32), np.zeros((count, frames), np.float32)
    for f in range(frames):
        out[0, f] = lags[0, f] * np.float32(1 + 1e-6)  # A trace of white noise keeps the model stable.
    for n in range(1, order + 1):
        for k in range(1, n):
            for f in range(frames):
                a[n, f] += a[k, f] * lags[n - k, f]
        for f in range(frames):
            a[n, f] = (lags[n, f] - a[n, f]) / out[0, f]
            out[0, f] *= np.float32(1) - a[n, f] * a[n, f]
        for k in range(1, n // 2 + 1):
            for f in range(frames):
                a[k, f], a[n - k, f] = a[k, f] - a[n, f] * a[n - k, f], a[n - k, f] - a[n, f] * a[k, f]
    for n in range(1, count):
        for f in range(frames):
            out[n, f] = a[n, f]
        for k in range(1, n):
            share = np.float32(k / n)
            for f in range(frames):
                out[n, f] += share * out[k, f] * a[n - k, f]
    return out
