"""From audio to EER at YOHO's size, on synthetic voices, against the same experiment written plainly."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import plain
from benchmarks.harness import Row, compare, sbesv, shell, words
from sbesv.io.atomic import write_lines
from sbesv.io.tables import read_spk2utt

SPEAKERS, ENROLMENT, TESTS = 138, 96, 40


def corpus(work: Path, scale: float) -> Path:
    """A folder with the data directories enrol and test, and trials."""
    folder = work / f"yoho-size-{scale:g}"
    if not (folder / "trials").exists():
        speakers = max(3, round(SPEAKERS * scale))
        sizes = "--background-speakers", 1, "--eval-speakers", speakers, "--sessions", 17, "--utterances", 8
        shell(sbesv("make-synthetic", *sizes, "--seconds", 4, folder / "audio"))
        shell(sbesv("prepare-data", folder / "audio/eval", folder / "all"))
        groups = read_spk2utt(folder / "all/spk2utt")
        for name, part in (("enrol", slice(ENROLMENT)), ("test", slice(-TESTS, None))):
            write_lines(folder / "list", (one for group in groups.values() for one in group[part]))
            shell(sbesv("subset-data", "--utt-list", folder / "list", folder / "all", folder / name))
        pairs = (
            (model, speaker, test)
            for model in groups
            for speaker in groups
            for test in groups[speaker][-TESTS:]
        )
        lines = (
            f"{model} {test} {'target' if model == speaker else 'nontarget'}"
            for model, speaker, test in pairs
        )
        write_lines(folder / "trials", lines)
    return folder


def commands(folder: Path) -> list[str]:
    """The peer's experiment. Our default projection stands in for its dense one; their distances agree."""
    sides = ("enrol", "test")
    key = (
        "--dither=paper",
        f"--bits={plain.BITS}",
        f"--delta-factor={plain.DELTA_FACTOR}",
    )
    return [
        words("cd", folder),
        "rm -f key",
        *(sbesv("extract-mfcc", side, f"{side}.feats.h5") for side in sides),
        sbesv(
            "train-ubm",
            "--num-gauss",
            plain.GAUSSIANS,
            "--num-iters",
            plain.PASSES,
            "enrol.feats.h5",
            "ubm.h5",
        ),
        *(
            sbesv("adapt", "--relevance", plain.RELEVANCE, "ubm.h5", f"{side}.feats.h5", f"{side}.h5")
            for side in sides
        ),
        sbesv("keygen", *key, "enrol.h5", "key"),
        *(sbesv("hash", "key", f"{side}.h5", f"{side}.hashes.h5") for side in sides),
        sbesv(
            "train-svm", "--kernel=hamming-rbf", "--spk2utt=enrol/spk2utt", *["enrol.hashes.h5"] * 2, "svm.h5"
        ),
        sbesv("score-svm", "svm.h5", "test.hashes.h5", "trials", "scores.h5"),
        sbesv("eval-eer", "--json", "scores.h5", "trials") + " > ours.json",
    ]


def rows(work: Path, scale: float) -> Iterator[Row]:
    folder = corpus(work, scale)
    peer = words(sys.executable, "-m", plain.__name__, folder / "enrol", folder / "test")

    def check() -> str:
        ours, theirs = (
            json.loads((folder / "ours.json").read_text())["eer"],
            float((folder / "plain").read_text()),
        )
        assert ours <= 1.25 * theirs + 0.1
        return f"EER {ours:.2f} % against {theirs:.2f} %"

    peers = {"plain script": lambda: shell(f"{peer} > {words(folder / 'plain')}")}
    stage = f"audio to EER, {len(read_spk2utt(folder / 'all/spk2utt')) * (ENROLMENT + TESTS):,} files of 4 s"
    yield compare(stage, 10, lambda: shell("; ".join(commands(folder))), peers, check, rounds=1)
