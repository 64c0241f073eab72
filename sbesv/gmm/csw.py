"""Component score weighting (Lu, Dong, Zhao, Yang, Zhao and Wang). Equation numbers are that paper's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sbesv.gmm.kernels import add_by_component, dominant_components
from sbesv.gmm.shortlist import Models, Shortlist
from sbesv.parallel import spans

_BLOCK_VALUES = 1 << 16
_SATURATION = 16  # Test frames at which a component has half of the say that it can ever have.
_DIVERGENCE_POWER = 0.75  # 1/2 would even out the models' impostor spreads, and 1 their target means.
_LEAST_DIVERGENCE = 1e-5  # A model that is the UBM scores 0.


class Weighting(NamedTuple):
    """`name` is none, paper or shared. `eta` scales the paper's residual scores (equation 18)."""

    name: str
    eta: float = 0.0


class Series(NamedTuple):
    """(M, K) dominant and residual scores (equations 7 and 8). Each model assigns frames for itself."""

    dominant: np.ndarray
    residual: np.ndarray


@dataclass(frozen=True, eq=False)
class ComponentScores:
    """One test against M models, component by component.

    `counts` (K,) are the frames that each component dominates under the UBM, `ratios` (M, K) those frames'
    part of the mean log-likelihood ratio, and `divergences` (M, K) the models' own. `ubm` and `models` are
    the paper's series, which have no rows unless they were asked for.
    """

    counts: np.ndarray
    ratios: np.ndarray
    divergences: np.ndarray
    ubm: Series
    models: Series


def _split(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equation 6: (M, C, T) log densities to the (M, T) dominant and residual parts of each frame's score."""
    dominant = logs.max(1)
    gaps = np.maximum(logs - dominant[:, None], -60)  # Smaller ones would make slow subnormal numbers.
    return dominant, np.log(np.exp(gaps, out=gaps).sum(1))


def component_scores(
    test: Iterable[Shortlist], speakers: Models, chosen: np.ndarray, series: bool
) -> ComponentScores:
    """Stream a test past the `chosen` rows of `speakers`. `series` asks for the paper's series too."""
    size = speakers.divergences.shape[1]
    counts, ratios = np.zeros(size), np.zeros((len(chosen), size))
    ubm, models = (Series(*np.zeros((2, rows * series, size))) for rows in (1, len(chosen)))
    for shortlist in test:
        owners, ubm_parts = shortlist.components[:1], _split(shortlist.logs[None])
        counts += np.bincount(owners[0], minlength=size)
        if series:
            for part, sums in zip(ubm_parts, ubm, strict=True):
                add_by_component(part, owners, sums)
        for span in spans(len(chosen), max(1, _BLOCK_VALUES // shortlist.logs.size)):
            logs = speakers.logs(chosen[span], shortlist)
            parts = _split(logs)
            add_by_component((parts[0] - ubm_parts[0]) + (parts[1] - ubm_parts[1]), owners, ratios[span])
            if series:
                winners = dominant_components(logs, shortlist.components)
                for part, sums in zip(parts, models, strict=True):
                    add_by_component(part, winners, sums[span])
    for sums in (ratios, *ubm, *models):
        sums /= counts.sum()
    return ComponentScores(counts, ratios, speakers.divergences[chosen], ubm, models)


def _paper_totals(series: Series) -> np.ndarray:
    """(2, M): equations 15 and 16."""
    dominant, residual = series
    return np.stack([np.vecdot(dominant, np.exp(dominant)), np.vecdot(residual, np.exp(-residual))])


def out_of_range(scores: ComponentScores) -> np.ndarray:
    """(M,) whether a dominant score is below -1, where the paper's s exp(s) falls as the fit improves."""
    return np.minimum(scores.models.dominant.min(1), scores.ubm.dominant.min(initial=0)) < -1


def _shared(scores: ComponentScores) -> np.ndarray:
    """A weighted mean of the components' mean ratios, scaled by the same mean of the model's divergences.

    A component's frames share the session's offset, so its weight n / (n + 16) saturates with their count n.
    Its divergence is the mean ratio that a true speaker should get there, and half an impostor's variance.
    """
    counts = scores.counts
    weights = 1 / (counts + _SATURATION)
    weights /= np.vecdot(weights, counts)
    divergence = np.maximum(np.vecdot(scores.divergences, weights * counts), _LEAST_DIVERGENCE)
    return np.vecdot(scores.ratios, weights * counts.sum()) / divergence**_DIVERGENCE_POWER


def weigh(scores: ComponentScores, weightings: Sequence[Weighting]) -> np.ndarray:
    """(weightings, M) trial scores."""
    dominant, residual = _paper_totals(scores.models) - _paper_totals(scores.ubm)
    by_name = {
        "none": lambda _: scores.ratios.sum(1),  # Equation 12.
        "paper": lambda eta: dominant + eta * residual,  # Equation 19.
        "shared": lambda _: _shared(scores),
    }
    return np.stack([by_name[name](eta) for name, eta in weightings])
