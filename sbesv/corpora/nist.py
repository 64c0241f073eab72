"""The lists and keys of NIST SRE 2006. Names are folded to lower case, as it differs between the files."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sbesv.errors import UserError, counted
from sbesv.io.tables import GENDERS, bad_line
from sbesv.io.text import read_lines

ALL_MODELS = "m0000"
LABELS = ("target", "nontarget", "bad")


class Side(NamedTuple):
    """One person's side of a call."""

    segment: str
    channel: str  # "A" or "B"

    def __str__(self) -> str:
        return f"{self.segment}-{self.channel}"


class Trial(NamedTuple):
    model: str  # As the index spells it.
    gender: str
    side: Side


def parse_side(text: str) -> Side | None:
    """From `name.sph:A`, `name A` or `name-a`, with any folders before the name dropped."""
    match = re.fullmatch(r"(?:\S*/)?(\w+)(?:\.sph)?[: -]([ab])", text.lower())
    return Side(match[1], match[2].upper()) if match else None


def _rows(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that is not a comment: its number, its text, and its fields between blanks or commas."""
    for number, line in read_lines(path):
        if not line.startswith("#"):
            yield number, line, re.split(r"\s*,\s*|\s+", line)


def read_training(paths: Iterable[Path]) -> dict[str, list[Side]]:
    """Each model's sides, from .trn files."""
    models: dict[str, list[Side]] = {}
    for path in paths:
        for number, line, (model, *names) in _rows(path):
            sides = [side for name in names if (side := parse_side(name))]
            if not sides or len(sides) < len(names):
                raise bad_line(path, number, line, "model name.sph:A,name.sph:B")
            if models.setdefault(model.lower(), sides) != sides:
                raise UserError(
                    f"{path}, line {number}: {model} has other audio elsewhere; choose with --trn"
                )
    return models


def read_index(path: Path) -> list[Trial]:
    """The trials of an .ndx file."""
    trials: dict[tuple[str, Side], Trial] = {}
    for number, line, fields in _rows(path):
        side = parse_side(" ".join(fields[2:]))
        if not side or fields[1].lower() not in GENDERS:
            raise bad_line(path, number, line, "model m|f segment A|B")
        if (fields[0].lower(), side) in trials:
            raise UserError(f"{path}, line {number}: '{line}' is a duplicate trial; list each once")
        trials[fields[0].lower(), side] = Trial(fields[0], GENDERS[fields[1].lower()], side)
    return list(trials.values())


def read_model_key(path: Path) -> dict[str, str]:
    """Each model's speaker."""
    speakers = {}
    for number, line, fields in _rows(path):
        if len(fields) < 3:
            raise bad_line(path, number, line, "model condition speaker ...")
        speakers[fields[0].lower()] = fields[2]
    return speakers


def read_segment_key(
    path: Path, columns: Mapping[str, int], wanted: Collection[tuple[str, Side]]
) -> tuple[dict[tuple[str, Side], str], dict[Side, str]]:
    """The labels of the `wanted` (model, side) trials, and each side's speaker, if `columns` give them."""
    labels: dict[tuple[str, Side], str] = {}
    speakers: dict[Side, str] = {}
    unknown = []
    needed = max(columns.values())
    for number, line, fields in _rows(path):
        if len(fields) < needed:
            raise UserError(
                f"{path}, line {number}: '{line[:200]}' has no column {needed}; "
                "describe this key with --key-columns"
            )
        row = {name: fields[column - 1] for name, column in columns.items()}
        if not (side := parse_side(f"{row['segment']} {row['side']}")):
            continue  # A heading, or a condition that has no sides.
        if "speaker" in row:
            speakers[side] = row["speaker"]
        if "label" in row and (trial := (row["model"].lower(), side)) in wanted:
            label = row["label"].lower()
            if label not in LABELS:
                unknown.append(f"'{row['label']}' on line {number}")
            elif labels.setdefault(trial, label) != label:
                raise UserError(
                    f"{path}, line {number}: an earlier line has another label for this trial; keep one"
                )
    if unknown:
        raise UserError(
            f"{path}: {counted(unknown, 'unknown label')}; a label is target, nontarget or bad, so check "
            "--key-columns"
        )
    return labels, speakers


def read_withdrawn_models(paths: Iterable[Path]) -> set[str]:
    return {fields[0].lower() for path in paths for _, _, fields in _rows(path)}


def read_withdrawn_segments(paths: Iterable[Path]) -> set[tuple[str, str]]:
    """(segment, model) pairs. The model is ALL_MODELS if the whole segment is withdrawn."""
    return {
        (segment.lower().removesuffix(".sph"), model.lower())
        for path in paths
        for _, _, (segment, *models) in _rows(path)
        for model in models or [ALL_MODELS]
    }
