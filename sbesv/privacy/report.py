"""The audit's findings as JSON values and as a Markdown page."""

from collections.abc import Callable, Sequence
from typing import Any

from sbesv.privacy.audit import RENEWAL_RATE, Corpus, Findings
from sbesv.privacy.linkage import Linkability
from sbesv.privacy.views import ATTEMPTS, WATCHED_ATTEMPTS
from sbesv.scores.markdown import table


def _in_percent(measures: Any) -> dict[str, float]:
    return {
        name: 100 * value if name in ("eer", "top1") else value for name, value in measures._asdict().items()
    }


def as_values(found: Findings) -> dict[str, Any]:
    """EERs, top-1 rates and accept rates are in per cent."""
    return {
        "protocol": found.setting.protocol.name,
        "delta_factor": found.setting.delta_factor,
        "bits": found.setting.bits,
        "stolen_key_eer": 100 * found.stolen_key_eer,
        "stolen_key_eers": [100 * rate for rate in found.stolen_key_eers],
        "separate_keys_eer": 100 * found.separate_keys_eer,
        "old_probes_accepted": 100 * found.old_probes_accepted,
        "worst_linkage": _in_percent(found.worst_link),
        "linkage": {name: _in_percent(measures) for name, measures in found.links.items()},
        "recovery_without_key": _in_percent(found.without_key),
        "recovery_with_key": _in_percent(found.with_key),
    }


def _link_cells(link: Linkability) -> list[str]:
    return [
        f"{link.eer:.1%}",
        f"{link.top1:.1%}",
        f"{link.d_sys:.2f} ({link.shuffled_d_sys:.2f})",
        f"{link.maximal:.2f}",
    ]


def page(
    corpus: Corpus, clear_eer: float, findings: Sequence[Findings], sweep: Sequence[Findings]
) -> list[str]:
    users, keys = len(corpus.later), len(findings[0].stolen_key_eers)
    chance = 1 / users
    ceiling = chance + 3 * (chance * (1 - chance) / (users * keys * (keys - 1))) ** 0.5
    rows: dict[str, Callable[[Findings], str]] = {
        "Δ / median distance": lambda one: f"{one.setting.delta_factor:g}",
        "Bits": lambda one: f"{one.setting.bits:,}",
        "EER in the clear": lambda one: f"{clear_eer:.2%}",
        "EER with a stolen key": lambda one: (
            f"{one.stolen_key_eer:.2%} ({one.stolen_key_eer / clear_eer:.2f} x)"
            if clear_eer
            else f"{one.stolen_key_eer:.2%}"
        ),
        "EER with separate keys": lambda one: f"{one.separate_keys_eer:.2%}",
        "Worst linking EER (50% is best)": lambda one: f"{one.worst_link.eer:.1%}",
        f"Worst top-1 rate (chance {chance:.1%}, noise to {ceiling:.1%})": lambda one: (
            f"{one.worst_link.top1:.1%}"
        ),
        "Worst D_sys (shuffled)": lambda one: _link_cells(one.worst_link)[2],
        "Linking EER from watched attempts": lambda one: f"{one.links[ATTEMPTS].eer:.1%}",
        "Recovered without the key: cosine, top-1": lambda one: "{:.2f}, {:.1%}".format(*one.without_key),
        "Recovered with the key: cosine, top-1": lambda one: "{:.2f}, {:.1%}".format(*one.with_key),
        "Old probes accepted after renewal": lambda one: f"{one.old_probes_accepted:.2%}",
    }
    links = (
        [one.setting.protocol.name, name, *_link_cells(link)]
        for one in findings
        for name, link in one.links.items()
    )
    lines = [
        "# Privacy audit",
        "",
        f"{len(corpus.enrolled)} speakers, {len(corpus.tests)} tests, {len(corpus.background)} public "
        f"impostor vectors and {keys} keys. {users} speakers are enrolled twice, on different recordings.",
        "",
        *table(
            ["", *(one.setting.protocol.name for one in findings)],
            ([name, *map(cell, findings)] for name, cell in rows.items()),
        ),
        "",
        "With a stolen key every impostor has the user's key. With separate keys the EER measures the key "
        f"and not the voice. Renewal is judged by the score alone, at {RENEWAL_RATE:.0%} false accepts. "
        "Recovery is what one simple method reaches; a better one may recover more.",
        "",
        "## Linking across keys",
        "",
        "The worst is taken over what is stored at enrolment. The last function needs more: a server that "
        f"keeps {WATCHED_ATTEMPTS} of a user's attempts learns how alike they are.",
        "",
        *table(
            ["Protocol", "Function", "Linking EER", "Top-1", "D_sys (shuffled)", "Maximal linkability"], links
        ),
        "",
        "![Linkage scores](linkage.png)",
    ]
    if sweep:
        columns = ["Δ / median distance", "Bits", "EER with a stolen key", "Worst linking EER (50% is best)"]
        columns += [name for name in rows if name.startswith("Recovered")]
        cells = ([one.setting.protocol.name, *(rows[name](one) for name in columns)] for one in sweep)
        lines += ["", "## Δ and bits", "", "With two keys each, so the linking figures are noisier.", ""]
        lines += [*table(["Protocol", *columns], cells), "", "![Sweep](sweep.png)"]
    return lines
