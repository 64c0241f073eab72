"""The CSW paper's figures 1 and 2: how component scores are distributed."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sbesv.gmm.csw import ComponentScores, Series
from sbesv.gmm.em import evenly

_SCORES_PER_CLASS, _MOST_TRIALS = 1 << 20, 1000
_BINS, _SHOWN = 50, 0.99


def sample_trials(tests: np.ndarray, target: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some target and impostor trials for a UBM of `size`, on the same tests where possible."""
    wanted = min(_MOST_TRIALS, _SCORES_PER_CLASS // size)
    targets = np.flatnonzero(target)[evenly(target.sum(), wanted)]
    alike = ~target & np.isin(tests, tests[targets])
    impostors = np.flatnonzero(alike if alike.any() else ~target)
    return targets, impostors[evenly(len(impostors), wanted)]


def _pooled(series: Iterable[Series]) -> Series:
    """All the scores in one row, leaving out components that dominated no frame."""
    dominant, residual = (np.concatenate(part) for part in zip(*series, strict=True))
    return Series(dominant[dominant != 0], residual[dominant != 0])


def _edges(scores: np.ndarray) -> np.ndarray:
    """Bins from 0 that leave out the long tail."""
    low, high = np.quantile(scores, [1 - _SHOWN, _SHOWN])
    return np.histogram_bin_edges([min(low, 0), max(high, 0)], _BINS)


def _density(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(scores, edges)[0] / len(scores) / np.diff(edges)


def _label(axes: Axes, title: str, kind: str, quantity: str = "Density") -> None:
    axes.set(title=title, xlabel=f"{kind.capitalize()} score", ylabel=quantity)
    axes.grid()
    axes.legend()


def draw_components(
    drawing: Figure, targets: Sequence[ComponentScores], impostors: Sequence[ComponentScores]
) -> None:
    """Above, histograms for the UBM and the speakers. Below, the three densities, and where they differ."""
    ubm = _pooled(scores.ubm for scores in targets)
    sides = {
        "Target speakers": (_pooled(scores.models for scores in targets), ubm),
        "Impostors": (
            _pooled(scores.models for scores in impostors),
            _pooled(Series(*np.repeat(scores.ubm, len(scores.ratios), axis=1)) for scores in impostors),
        ),
    }
    histograms, (densities, differences) = drawing.subplots(2, 2)
    for axes, kind, background, speakers in zip(
        histograms, Series._fields, ubm, sides["Target speakers"][0], strict=True
    ):
        edges = _edges(background)
        axes.stairs(_density(background, edges), edges, fill=True, color="0.75", label="UBM")
        axes.stairs(_density(speakers, edges), edges, color="C0", linewidth=1.5, label="Target speakers")
        _label(axes, f"Histogram of {kind} scores", kind)

    edges = _edges(ubm.dominant)
    centres = (edges[:-1] + edges[1:]) / 2
    densities.plot(centres, _density(ubm.dominant, edges), "--", color="0.3", label="UBM")
    differences.axhline(0, linestyle="--", color="0.3")
    for (name, (models, baseline)), colour in zip(sides.items(), ("C0", "C3"), strict=True):
        density = _density(models.dominant, edges)
        densities.plot(centres, density, color=colour, label=name)
        excess = (density - _density(baseline.dominant, edges)) * np.diff(edges)  # Equation 13's ρ, by bin.
        differences.plot(edges[:-1], 100 * np.cumsum(excess[::-1])[::-1], color=colour, label=name)
    _label(densities, "Densities of dominant scores", "dominant")
    _label(differences, "Excess over the UBM on the same tests", "dominant", "Components scoring higher (%)")
