"""Kaldi's ark and scp files.

kaldiio converts binary matrices, compressed or not. Its file-level readers are avoided: they run commands,
unpickle, and take a cut vector for a short one.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from io import BufferedReader
from itertools import groupby
from pathlib import Path

import numpy as np
from kaldiio import matio

from sbesv.errors import UserError
from sbesv.io.atomic import replacing
from sbesv.io.exchange import Item
from sbesv.io.tables import read_entries

MAX_ITEM_BYTES = 1 << 32

_MAX_ID_BYTES = 4096
_SPARE_ROWS = 3
_AUTOMATIC_COMPRESSION = 1
_PLACE = re.compile(
    r"(?P<file>.+?)(:(?P<offset>\d{1,18}))?(\[(?P<rows>\d+:\d+|:)?(,(?P<columns>\d+:\d+|:))?\])?"
)


class _Exact:
    """A reader that gives all that it is asked for, starting with bytes already taken from the file."""

    def __init__(self, file: BufferedReader, taken: bytes) -> None:
        self._file, self._taken = file, taken

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_ITEM_BYTES:
            raise ValueError
        head, self._taken = self._taken[:size], self._taken[size:]
        if len(content := head + self._file.read(size - len(head))) < size:
            raise ValueError
        return content


def _read_text(file: BufferedReader, first: bytes) -> np.ndarray:
    """A vector is `[ 1 2 ]`. A matrix has a line break after `[`, and one after each row."""
    lines = [(first + file.readline(MAX_ITEM_BYTES)).strip()]
    if not lines[0].startswith(b"["):
        raise ValueError
    while not lines[-1].endswith(b"]"):
        if not (line := file.readline()):
            raise ValueError
        lines.append(line.strip())
    rows = [row for line in lines if (row := line.strip(b"[]").split())]
    return np.array(rows[0] if len(lines) == 1 and rows else rows, np.float64)


def _read_object(file: BufferedReader, path: object, name: str) -> np.ndarray:
    try:
        if (first := file.read(1)) == b"\0":
            return matio.read_matrix_or_vector(_Exact(file, first))
        return _read_text(file, first)
    except (ValueError, AssertionError, struct.error) as error:
        raise UserError(
            f"{path}: item {name[:100]!r} is truncated, has rows of different widths, or is not a Kaldi "
            "matrix or vector; write the file again, and name an scp file *.scp"
        ) from error


def _read_id(file: BufferedReader) -> str:
    """The next word, or '' at the end."""
    word = bytearray()
    while (byte := file.read(1)) and len(word) < _MAX_ID_BYTES and not (word and byte.isspace()):
        word += byte.strip()
    return word.decode("utf-8-sig", errors="surrogateescape")


def read_ark(path: Path) -> Iterator[Item]:
    with path.open("rb") as file:
        while name := _read_id(file):
            yield name, _read_object(file, path, name)


def _part(values: np.ndarray, place: re.Match[str], name: str) -> np.ndarray:
    """What an entry's ranges take. As in Kaldi, they include both ends, and rows may overshoot a little."""
    ranges = []
    for text, size, slack in zip(
        place.group("rows", "columns"), values.shape, (_SPARE_ROWS, 0), strict=False
    ):
        first, _, last = (text or "").partition(":")
        if last and int(last) >= size + slack:
            raise UserError(
                f"{place[0]}: is outside item {name[:100]!r}, of shape {values.shape}; correct the scp file"
            )
        ranges.append(slice(int(first), int(last) + 1) if first else slice(None))
    return values[tuple(ranges)]


def read_places(path: Path) -> dict[str, re.Match[str]]:
    """An scp file's entries, `id file[:offset][[rows,columns]]`. Paths start from the working directory."""
    places, files = {}, set()
    for number, name, text in read_entries(path, "id file.ark:offset"):
        if not (place := _PLACE.fullmatch(text)) or text.endswith("|"):
            raise UserError(
                f"{path}, line {number}: '{text}' is not file.ark:offset, and import runs no commands; "
                "make an ark with Kaldi's copy-feats or copy-vector"
            )
        if place["file"] not in files and not Path(place["file"]).is_file():
            raise UserError(
                f"{path}, line {number}: there is no file {place['file']}; run where its paths start"
            )
        places[name] = place
        files.add(place["file"])
    return places


def read_scp(places: dict[str, re.Match[str]]) -> Iterator[Item]:
    for ark, run in groupby(places.items(), lambda entry: entry[1]["file"]):
        with open(ark, "rb") as file:
            for name, place in run:
                file.seek(int(place["offset"] or 0))
                yield name, _part(_read_object(file, ark, name), place, name)


def _as_text(values: np.ndarray) -> bytes:
    """Nine digits keep a float32 exact."""
    rows = (" ".join(["%.9g"] * len(row)) % tuple(row) for row in np.atleast_2d(values).tolist())
    return (" [" + ("\n  " if values.ndim == 2 else " ") + "\n  ".join(rows) + " ]\n").encode()


def write_ark(path: Path, items: Iterable[Item], scp: Path | None, text: bool, compress: bool) -> None:
    """Only matrices can be compressed. The scp file, which holds the ark's absolute path, appears last."""
    lines = []
    with ExitStack() as stack:
        index = scp and stack.enter_context(replacing(scp))
        with stack.enter_context(replacing(path)).open("wb") as file:
            position = 0
            for name, values in items:
                position += file.write(f"{name} ".encode())
                lines.append(f"{name} {path.absolute()}:{position}\n")
                method = _AUTOMATIC_COMPRESSION if compress and values.ndim == 2 else None
                position += (
                    file.write(_as_text(values)) if text else matio.write_array(file, values, "<", method)
                )
        if index:
            index.write_text("".join(lines), "utf-8")
