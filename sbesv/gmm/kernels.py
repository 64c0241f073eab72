"""The compiled loops around the likelihood product. Matrices are float32, padded as in model.py."""

import math

import numpy as np

from sbesv.gmm.lanes import (
    at_least,
    exp2,
    largest,
    load,
    lowest_bit,
    maximum,
    multiply_add,
    spread,
    store,
    total,
)
from sbesv.gmm.model import LANES
from sbesv.jit import kernel

NEGLIGIBLE = 1e-5  # A density below this share of the frame's largest adds nothing to the statistics.
_LOG2_E = 1 / math.log(2)


@kernel
def fill_powers(frames: np.ndarray, centre: np.ndarray, scale: np.ndarray, powers: np.ndarray) -> None:
    """Start each row of `powers` with [1, z, z²], where z = (frame - centre) / scale."""
    dimension = len(centre)
    for t in range(len(frames)):
        powers[t, 0] = 1
        first, second = powers[t, 1:], powers[t, 1 + dimension :]
        for d in range(dimension):
            z = (frames[t, d] - centre[d]) / scale[d]
            first[d], second[d] = z, z * z


@kernel
def add_moments(logs: np.ndarray, powers: np.ndarray, sums: np.ndarray) -> float:
    """Add posterior[t, k] * powers[t] to sums[k], and return the total log-likelihood. Overwrites `logs`.

    The likelihood counts every component; the posteriors are shared among those that are not negligible.
    """
    columns = logs.shape[1]
    kept = np.empty(columns + 1, np.uint32)
    likelihood = 0.0
    for t in range(len(logs)):
        even, odd = load(logs, t, 0), load(logs, t, LANES)
        for k in range(2 * LANES, columns, 2 * LANES):
            even, odd = maximum(even, load(logs, t, k)), maximum(odd, load(logs, t, k + LANES))
        peak = largest(maximum(even, odd))

        mass, count = spread(0), 0
        for start in range(0, columns, 2 * LANES):
            bits = 0
            for lane in range(0, 2 * LANES, LANES):
                gap = maximum(
                    multiply_add(spread(-1), spread(peak), load(logs, t, start + lane)), spread(-60)
                )
                density = exp2(multiply_add(gap, spread(_LOG2_E), spread(0)))
                mass = multiply_add(density, spread(1), mass)
                store(density, logs, t, start + lane)
                bits |= at_least(density, spread(NEGLIGIBLE)) << lane
            while True:  # Three at a time, since a branch for each would be mispredicted.
                for _ in range(3):
                    kept[count] = start + lowest_bit(bits)
                    count += bits != 0
                    bits &= bits - 1
                if not bits:
                    break
        likelihood += peak + math.log(np.float64(total(mass)))

        kept_mass = np.float32(0)
        for i in range(count):
            kept_mass += logs[t, kept[i]]
        for i in range(count):
            k = kept[i]
            posterior = spread(logs[t, k] / kept_mass)
            for d in range(0, sums.shape[1], LANES):
                store(multiply_add(posterior, load(powers, t, d), load(sums, k, d)), sums, k, d)
    return likelihood


@kernel
def select_best(logs: np.ndarray, components: np.ndarray, values: np.ndarray) -> None:
    """Fill (T, C) `components` and `values` with each frame's C largest log densities, largest first."""
    last = components.shape[1] - 1
    for t in range(len(logs)):
        bar = np.float32(np.inf)  # Any C components set a bar, and the last frame's set a high one.
        for c in range(last + 1):
            bar = min(bar, logs[t, components[t - 1, c] if t else c])
            components[t, c], values[t, c] = c, -np.inf
        for start in range(0, logs.shape[1], LANES):
            bits = at_least(load(logs, t, start), spread(bar))
            while bits:
                k = start + lowest_bit(bits)
                bits &= bits - 1
                if logs[t, k] > values[t, last]:
                    c = last
                    while c and logs[t, k] > values[t, c - 1]:
                        components[t, c], values[t, c] = components[t, c - 1], values[t, c - 1]
                        c -= 1
                    components[t, c], values[t, c] = k, logs[t, k]
                    bar = max(bar, values[t, last])


@kernel
def fill_deviations(
    frames: np.ndarray, components: np.ndarray, means: np.ndarray, scales: np.ndarray, rows: np.ndarray
) -> None:
    """Start each of the C T `rows` with [1, (frame - mean) * scale], for the (C, T) `components`."""
    for c in range(len(components)):
        for t in range(len(frames)):
            k, e = components[c, t], c * len(frames) + t
            rows[e, 0], deviations = 1, rows[e, 1:]
            for d in range(frames.shape[1]):
                deviations[d] = (frames[t, d] - means[k, d]) * scales[k, d]


@kernel
def gathered_products(
    tables: np.ndarray, chosen: np.ndarray, components: np.ndarray, rows: np.ndarray, products: np.ndarray
) -> None:
    """products[m, e] = tables[chosen[m], components[e]] . rows[e]."""
    for m in range(len(chosen)):
        table = tables[chosen[m]]
        for e in range(len(rows)):
            product = spread(0)
            for d in range(0, rows.shape[1], LANES):
                product = multiply_add(load(table, components[e], d), load(rows, e, d), product)
            products[m, e] = total(product)


@kernel
def add_by_component(values: np.ndarray, components: np.ndarray, sums: np.ndarray) -> None:
    """Add (M, T) values[m, t] to sums[m, components[m, t]]. One row of `components` may serve every m."""
    for m in range(len(values)):
        owners = components[m % len(components)]
        for t in range(len(owners)):
            sums[m, owners[t]] += values[m, t]


@kernel
def dominant_components(logs: np.ndarray, components: np.ndarray) -> np.ndarray:
    """(M, T) entries of the (C, T) `components` at which the (M, C, T) `logs` are largest."""
    winners = np.empty((len(logs), logs.shape[2]), components.dtype)
    for m in range(len(logs)):
        peaks, best = logs[m, 0].copy(), winners[m]
        best[:] = components[0]
        for c in range(1, len(components)):
            for t in range(len(peaks)):
                best[t] = components[c, t] if logs[m, c, t] > peaks[t] else best[t]
                peaks[t] = max(peaks[t], logs[m, c, t])
    return winners
