"""The pictures of the audit and of the paper's analysis."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sbesv.privacy import leakage
from sbesv.privacy.audit import Findings
from sbesv.privacy.linkage import split
from sbesv.sbe.theory import distance_bounds, expected_distance
from sbesv.scores.figure import figure


def plot_linkage(path: Path, findings: Sequence[Findings]) -> None:
    """Mated and non-mated scores: a row for each protocol and a column for each linkage function."""
    with figure(path, (14, 2.7 * len(findings))) as drawing:
        rows = drawing.subplots(len(findings), len(findings[0].links), squeeze=False)
        for row, found in zip(rows, findings, strict=True):
            row[0].set_ylabel(f"{found.setting.protocol.name} protocol")
            for axes, (name, scores) in zip(row, found.link_scores.items(), strict=True):
                edges = np.histogram_bin_edges(scores, 30)
                for values, label in zip(split(scores), ("same person", "different people"), strict=True):
                    axes.hist(values, edges, density=True, alpha=0.55, label=label)
                axes.set(title=f"{name}\nlinking EER {found.links[name].eer:.1%}", yticks=[], xlabel="score")
                axes.locator_params(axis="x", nbins=4)
        rows[0, 0].legend()


def plot_sweep(path: Path, sweep: Sequence[Findings], clear_eer: float) -> None:
    panels = {
        "Stolen-key EER (%)": lambda found: 100 * found.stolen_key_eer,
        "Worst linking EER (%); 50 is unlinkable": lambda found: 100 * found.worst_link.eer,
        "Cosine recovered with the key": lambda found: found.with_key.cosine,
    }
    lines = dict.fromkeys((found.setting.protocol.name, found.setting.bits) for found in sweep)
    with figure(path, (12, 3.8)) as drawing:
        row = drawing.subplots(1, len(panels))
        for axes, (title, value) in zip(row, panels.items(), strict=True):
            for name, bits in lines:
                line = [one for one in sweep if (one.setting.protocol.name, one.setting.bits) == (name, bits)]
                points = [one.setting.delta_factor for one in line], [value(one) for one in line]
                axes.plot(*points, "o-" if name == "default" else "s--", label=f"{name}, {bits:,} bits")
            axes.set(title=title, xlabel="Δ / median distance")
            axes.set_ylim(bottom=0)
            axes.grid()
        row[0].axhline(100 * clear_eer, color="0.3", linestyle=":", label="in the clear")
        row[0].legend()


def plot_distances(path: Path) -> None:
    """The paper's figure 2, on random pairs of 1,024 values."""
    distances = np.linspace(0, 2.5, 400)
    with figure(path, (10, 4)) as drawing:
        for axes, bits in zip(drawing.subplots(1, 2, sharey=True), (256, 4096), strict=True):
            for delta, colour in ((0.5, "C0"), (1, "C1"), (2, "C2")):
                measured = leakage.distance_pairs(distances, delta, bits)
                axes.plot(distances, measured, ".", color=colour, markersize=3, label=f"Δ = {delta:g}")
                exact = axes.plot(distances, expected_distance(distances / delta), "k", linewidth=1)
                bounds = axes.plot(
                    distances, np.transpose(distance_bounds(distances / delta)), "k:", linewidth=1
                )
            exact[0].set_label("exact mean")
            bounds[0].set_label("corrected bounds")
            axes.set(
                title=f"M = {bits:,} bits", xlabel="Euclidean distance", ylabel="Normalised Hamming distance"
            )
        axes.legend(loc="lower right")


def plot_leakage(path: Path, deltas: Sequence[float], results: Sequence[leakage.Leakage]) -> None:
    """The paper's figure 3."""
    with figure(path, (10, 4)) as drawing:
        left, right = drawing.subplots(1, 2)
        for one in results:
            label = f"{one.bits_per_coefficient:g} bits a coefficient"
            left.plot(deltas, 100 * one.leakage, "o-", label=label)
            right.plot(np.arange(len(one.entropies)) + 1, np.sort(one.entropies), ".", label=label)
        left.set(xlabel="Δ", ylabel=f"Speaker leakage at {leakage.THRESHOLD} (%)")
        right.set(
            xlabel="Speakers who leak, in order", ylabel="Normalised entropy at 50 % leakage", ylim=(0, 1)
        )
        left.grid()
        left.legend()
