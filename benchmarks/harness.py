"""Timing our commands and their peers in turn, on the same input and the same cores."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s" + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


Contender = Callable[[], Cost]


@dataclass(frozen=True)
class Row:
    """One line of the table. `ratio` is the median over the rounds of the fastest peer's time over ours."""

    stage: str
    target: float
    ours: Cost
    peers: dict[str, Cost | None]
    ratio: float | None
    agreement: str
    flops: float | None


def words(*parts: object) -> str:
    """A shell command line with each part quoted."""
    return shlex.join(map(str, parts))


def sbesv(*parts: object) -> str:
    return words(Path(sys.executable).with_name("sbesv"), *parts)


def kaldi(program: str, *parts: object) -> str:
    return words(Path(os.environ["KALDI_BIN"]) / program, *parts)


def have_kaldi() -> bool:
    return (Path(os.environ.get("KALDI_BIN", "")) / "compute-eer").exists()


def shell(*commands: str) -> Cost:
    """Run shell commands at the same time. Memory is the sum of each one's largest process."""
    script = Path(__file__).with_name("measure.py")
    result = subprocess.run([sys.executable, "-S", script, *commands], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{commands} failed:\n{result.stderr[-2000:]}")
    return Cost(*map(float, result.stdout.split()))


def call(function: Callable[[], object]) -> Cost:
    """Time a function in this process, for peers that are libraries."""
    start = time.perf_counter()
    function()
    return Cost(time.perf_counter() - start)


def compare(
    stage: str,
    target: float,
    ours: Contender,
    peers: Mapping[str, Contender | None],
    check: Callable[[], str],
    flops: float | None = None,
    rounds: int = 3,
) -> Row:
    """Time everyone in turn, after one untimed run of ours that fills the compilation and disk caches.

    A peer that is None is reported as skipped. `check` asserts that the outputs agree and says how closely.
    `flops` counts our float32 matrix-product operations, for the stages that they bound.
    """
    present = {name: peer for name, peer in peers.items() if peer}
    ours()
    runs = [(ours(), {name: peer() for name, peer in present.items()}) for _ in range(rounds)]
    ratios = [min(cost.seconds for cost in theirs.values()) / mine.seconds for mine, theirs in runs if theirs]
    medians = {name: statistics.median_low(theirs[name] for _, theirs in runs) for name in present}
    return Row(
        stage,
        target,
        statistics.median_low(mine for mine, _ in runs),
        {name: medians.get(name) for name in peers},
        statistics.median(ratios) if ratios else None,
        check() if present else "",
        flops,
    )
