"""eval-eer on text files, beside Kaldi's compute-eer and the join that it needs."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Cost, Row, compare, have_kaldi, kaldi, sbesv, shell, words
from sbesv.io.scores import write_scores
from sbesv.io.trials import Trials, write_pairs

MODELS = 1000

# For files in the same order. It checks the ids, which Kaldi's recipes do not.
_PASTE = "$1 != $4 || $2 != $5 { exit 1 } { print $3, $6 }"
# For any order. Holding only the targets is far quicker than a full join, though it misses absent trials.
_LOOK_UP = (
    'NR == FNR { if ($3 == "target") targets[$1 " " $2]; next } '
    '{ print $3, (($1 " " $2) in targets ? "target" : "nontarget") }'
)


def _inputs(work: Path, size: int) -> Path:
    folder = work / f"trials-{size}"
    if not (folder / "shuffled").exists():
        tests = [f"spk{test % MODELS:04}-session{test // MODELS:03}" for test in range(size // MODELS)]
        trials = Trials.cross([f"spk{model:04}" for model in range(MODELS)], tests)
        target = trials.model == trials.test % MODELS
        random = np.random.default_rng(0)
        scores = random.normal(size=len(trials)) + 3.3 * target
        write_pairs(folder / "trials", trials, lambda rows: np.where(target[rows], b"target", b"nontarget"))
        write_scores(folder / "ordered", trials, scores)
        order = random.permutation(len(trials))
        write_scores(folder / "shuffled", trials.select(order), scores[order])
    return folder


def _row(stage: str, folder: Path, scores: Path, join: str) -> Row:
    ours, theirs = folder / "sbesv.json", folder / "kaldi.txt"

    def check() -> str:
        figures = json.loads(ours.read_text())
        eer, peer = figures["eer"], float(theirs.read_text())
        assert abs(eer - peer) <= 100 / figures["targets"] + 0.001, (eer, peer)  # Kaldi does not interpolate.
        return f"EER {eer:.3f} % and {peer:.3f} %"

    def peer() -> Cost:  # Kaldi reads /dev/stdin three times as fast as it reads `-`.
        return shell(f"export LC_ALL=C; {join} | {kaldi('compute-eer', '/dev/stdin')} > {words(theirs)}")

    return compare(
        stage,
        2,
        lambda: shell(f"{sbesv('eval-eer', '--json', scores, folder / 'trials')} > {words(ours)}"),
        {"awk and Kaldi compute-eer": peer if have_kaldi() else None},
        check,
    )


def rows(work: Path, scale: float) -> Iterator[Row]:
    size = max(10, round(10_000 * scale)) * MODELS
    folder = _inputs(work, size)
    trials, ordered, shuffled = folder / "trials", folder / "ordered", folder / "shuffled"
    paste = f"{words('paste', ordered, trials)} | {words('awk', _PASTE)}"
    yield _row(f"eval-eer, {size:,} trials in the same order", folder, ordered, paste)
    yield _row(
        f"eval-eer, {size:,} trials, shuffled", folder, shuffled, words("awk", _LOOK_UP, trials, shuffled)
    )
