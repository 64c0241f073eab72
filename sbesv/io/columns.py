"""Reading text files of millions of short lines, in blocks on all threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sbesv.errors import UserError, counted
from sbesv.io.fields import WINDOW, Fields, Vocabulary, first_non_number, parse_numbers
from sbesv.io.text import MARK, advice, open_text
from sbesv.parallel import thread_map

MAX_LINE = 4096  # Characters; bytes where they are not ASCII.

_BLOCK = 1 << 20
_MARGIN = "~" * WINDOW


@dataclass(frozen=True, eq=False)
class Names:
    """A column of text: row i is `names[index[i]]`."""

    names: list[str]
    index: np.ndarray

    def at(self, row: int) -> str:
        return self.names[self.index[row]]


@dataclass(frozen=True)
class Table:
    """The columns of a file, with a row for each line that is not blank."""

    path: Path
    text: list[Names]
    numbers: np.ndarray  # The last column, if it was read as numbers.
    filled: np.ndarray  # Whether each line gave a row.

    def lines(self, rows: np.ndarray) -> np.ndarray:
        """The line numbers of `rows`, from 1."""
        return np.flatnonzero(self.filled)[rows] + 1

    def quote(self, row: int) -> str:
        return " ".join(column.at(row) for column in self.text)

    def error(self, rows: np.ndarray, noun: str, remedy: str) -> UserError:
        """Blame `rows`, with their count and the first few."""
        lines = self.lines(rows[:4]).tolist()
        shown = [f"line {line}: '{shorten(self.quote(row))}'" for line, row in zip(lines, rows, strict=False)]
        return UserError(f"{self.path}: {tally(len(rows), shown, noun)}; {remedy}")


def tally(count: int, examples: list[str], noun: str) -> str:
    """`counted`, for more items than are worth describing. Give it the first four."""
    return f"{count} {counted(examples, noun).partition(' ')[2]}"


def shorten(text: str) -> str:
    return text if len(text) <= 120 else text[:117] + "..."


class _Fault(Exception):
    """The number in its block, from 0, of a faulty line; the line; what is wrong with it."""


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines between margins. A line past the limit is cut short, and then refused for its length."""
    with open_text(path) as file:
        while text := file.read(_BLOCK):
            rest = file.readline(MAX_LINE + 1).removesuffix("\n")
            yield "".join((_MARGIN, text, rest, "\n", _MARGIN)).replace(MARK, "").encode()


def _split(block: bytes, widths: tuple[int, ...]) -> tuple[list[Fields], np.ndarray]:
    """A block's columns, and whether each line has fields."""
    buffer = np.frombuffer(block, np.uint8)
    gaps = np.flatnonzero(buffer <= ord(" "))
    starts = np.concatenate(([WINDOW], gaps[:-1] + 1))
    lengths = gaps - starts
    breaks = np.flatnonzero(buffer.take(gaps) == ord("\n"))
    totals: np.ndarray = breaks + 1
    if not lengths.all():
        real = lengths > 0
        starts, lengths, totals = starts[real], lengths[real], np.cumsum(real)[breaks]
    counts = np.diff(totals, prepend=0)
    filled = counts > 0
    width = max(widths, key=lambda width: int(np.count_nonzero(counts == width)))
    long = np.diff(gaps.take(breaks), prepend=WINDOW - 1) > MAX_LINE + 1
    if (faulty := long | (filled & (counts != width))).any():
        line = int(faulty.argmax())
        size = f"has {counts[line]} field{'' if counts[line] == 1 else 's'} and not {width}"
        raise _fault(block, line, f"is longer than the limit of {MAX_LINE} bytes" if long[line] else size)
    columns = [Fields(block, starts[at::width].copy(), lengths[at::width].copy()) for at in range(width)]
    return columns, filled


def _fault(block: bytes, line: int, problem: str) -> _Fault:
    return _Fault(line, block[WINDOW:].split(b"\n")[line].decode().strip(), problem)


def read_table(path: Path, widths: tuple[int, ...], form: str, numeric: bool = False) -> Table:
    """Read a file whose lines all have the same one of `widths` fields; `form` describes a line for errors.

    With `numeric`, the last column holds numbers.
    """
    np.empty(24 * _BLOCK, np.uint8)  # Once glibc has freed this much, it reuses pages from block to block.
    vocabularies = [Vocabulary() for _ in range(max(widths) - numeric)]

    def parse(block: bytes) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        columns, filled = _split(block, widths)
        try:
            numbers = parse_numbers(columns[-1]) if numeric else np.empty(0)
        except ValueError:
            line = int(np.flatnonzero(filled)[first_non_number(columns[-1])])
            raise _fault(block, line, "does not end in a number") from None
        return list(map(Vocabulary.number, vocabularies, columns)), numbers, filled

    text: list[list[np.ndarray]] = []
    numbers, filled = bytearray(), bytearray()  # They grow in place; joining arrays needs twice the memory.
    try:
        for columns, values, lines in thread_map(parse, _blocks(path)):
            if lines.any():
                text = text or [[] for _ in columns]
                if len(columns) != len(text):
                    raise _Fault(int(lines.argmax()), "", f"has {len(columns)} fields and not {len(text)}")
                for parts, column in zip(text, columns, strict=True):
                    parts.append(column)
            numbers += values.data
            filled += lines.data
    except _Fault as fault:
        line, content, problem = fault.args
        quoted = f"{shorten(content)!r} " if content else ""
        number = line + 1 + len(filled)
        remedy = advice(content, first=not text and line < 5) or f"each line must be {form}"
        raise UserError(f"{path}, line {number}: {quoted}{problem}; {remedy}") from None
    names = [Names(*one.sorted(np.concatenate(text.pop(0)))) for one in vocabularies[: len(text)]]
    return Table(path, names, np.frombuffer(numbers), np.frombuffer(filled, bool))
