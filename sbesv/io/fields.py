"""Turning a column of text fields into ids or numbers, and numbers into text, many at a time."""

import threading
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from sbesv.parallel import spans, thread_each

WINDOW = 128  # Bytes of a field that are compared in bulk. Longer fields are read one at a time.

STEP = 1 << 17  # Rows that a thread works on at a time.

_WORD = np.dtype("<u8")
_HASH_BITS = 32
_MIXERS = np.array([pow(0x9E3779B97F4A7C15, power + 1, 1 << 64) for power in range(WINDOW // 8)], _WORD)
_TENS = 10 ** np.arange(18, dtype=np.uint64)


def gather(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """values[index], on all threads. Every index must be in range."""
    result = np.empty(len(index), values.dtype)
    thread_each(lambda rows: values.take(index[rows], out=result[rows], mode="clip"), spans(len(index), STEP))
    return result


def _windows(buffer: np.ndarray, width: int, starts: np.ndarray) -> np.ndarray:
    """(starts, width / 8) words: the `width` bytes from each of `starts`."""
    windows = np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
    return windows[starts].view(_WORD).reshape(len(starts), width // 8)


def _masks(width: int) -> np.ndarray:
    """(width + 1, width) bytes: row n keeps the first n."""
    return np.tri(width + 1, width, -1, np.uint8) * np.uint8(255)


class Fields(NamedTuple):
    """Fields of a text that has WINDOW spare bytes at each end."""

    text: bytes
    starts: np.ndarray
    lengths: np.ndarray

    def select(self, rows: slice | np.ndarray) -> "Fields":
        return Fields(self.text, self.starts[rows], self.lengths[rows])

    def each(self) -> list[bytes]:
        text, ends = self.text, self.starts + self.lengths
        return [text[start:end] for start, end in zip(self.starts.tolist(), ends.tolist(), strict=True)]

    def words(self) -> np.ndarray:
        """(fields, words) of the first WINDOW bytes at most, followed by zeros."""
        width = min(int(self.lengths.max(initial=0)) // 8 * 8 + 8, WINDOW)
        words = _windows(np.frombuffer(self.text, np.uint8), width, self.starts)
        words &= _masks(width).view(_WORD).take(self.lengths, axis=0, mode="clip")
        return words


class Vocabulary:
    """Numbers the distinct fields of a column. Threads may share one.

    A dictionary holds the numbers. Before it stands a hash table that NumPy can search for a whole block;
    its guesses are checked against the spelling, so a collision costs time and never changes the result.
    """

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._guesses = np.full(1, -1, np.int32)
        self._spellings = np.zeros((WINDOW // 8, 1), _WORD)  # A column a number; the last stays blank.
        self._lock = threading.Lock()

    def number(self, fields: Fields) -> np.ndarray:
        words = fields.words()
        changes = fields.lengths >= WINDOW
        changes[:1] = True
        for column in words.T:
            changes[1:] |= column[1:] != column[:-1]
        if 4 * np.count_nonzero(changes) > len(changes):
            return self._look_up(fields, words)
        heads = np.flatnonzero(changes)  # Models and labels mostly come in long runs.
        return self._look_up(fields.select(heads), words[heads]).repeat(np.diff(heads, append=len(changes)))

    def _look_up(self, fields: Fields, words: np.ndarray) -> np.ndarray:
        hashes = ((words ^ (words >> 29)) @ _MIXERS[: words.shape[1]] >> (64 - _HASH_BITS)).view(np.int64)
        guesses = self._guesses
        numbers = guesses.take(hashes & (len(guesses) - 1)).astype(np.intp)
        wrong = fields.lengths >= WINDOW
        for spelling, column in zip(self._spellings, words.T, strict=False):
            wrong |= spelling.take(numbers) != column
        if len(rows := np.flatnonzero(wrong)):
            numbers[rows] = self._learn(fields.select(rows).each(), words[rows], hashes[rows])
        return numbers.astype(np.min_scalar_type(len(self._numbers)))

    def _learn(self, names: list[bytes], words: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        known = self._numbers
        with self._lock:
            numbers = np.array([known.setdefault(name, len(known)) for name in names])
            if len(known) >= (held := self._spellings.shape[1]):
                room = 1 << len(known).bit_length()
                self._spellings = np.pad(self._spellings, ((0, 0), (0, room - held)))
                self._guesses = np.tile(self._guesses, 16 * room // len(self._guesses))
            self._spellings[: words.shape[1], numbers] = words.T
            self._guesses[hashes & (len(self._guesses) - 1)] = numbers  # Last, as other threads are reading.
        return numbers

    def sorted(self, numbers: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The names in byte order, which no thread's timing affects, and `numbers` as positions in them."""
        names = list(self._numbers)
        order = sorted(range(len(names)), key=names.__getitem__)
        return [names[number].decode() for number in order], gather(
            np.argsort(order).astype(np.int32), numbers
        )


def parse_numbers(fields: Fields) -> np.ndarray:
    """The fields' values, correctly rounded. Raises ValueError if one is not a number.

    A plain decimal of up to 16 characters is an exact integer over an exact power of ten.
    The other forms are left to NumPy's own conversion, which is slower and holds the GIL.
    """
    buffer = np.frombuffer(fields.text, np.uint8)
    negative = buffer.take(fields.starts) == ord("-")
    lengths = fields.lengths - negative
    words = _windows(buffer, 16, fields.starts + fields.lengths - 16)
    digits = words.view(np.uint8)
    digits ^= ord("0")
    digits &= _masks(16)[:, ::-1].take(lengths, axis=0, mode="clip")
    points = digits == ord(".") ^ ord("0")
    digits *= ~points
    strays, marks = (digits > 9).view(_WORD), np.bitwise_count(points.view(_WORD))
    marks = marks[:, 0] + marks[:, 1]
    plain = ((strays[:, 0] | strays[:, 1]) == 0) & (marks <= 1) & (lengths > marks) & (lengths <= 16)

    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        words *= (10 ** (bits // 8) << bits) + 1  # Joins neighbouring digits, then pairs, then fours.
        words >>= bits
        words &= mask
    spread = words[:, 0] * _TENS[8] + words[:, 1]  # All the digits, with a zero where the point was.
    scale = _TENS.take((15 - points.argmax(axis=1)) * (marks == 1))
    values = (spread - spread // (10 * scale) * (9 * scale) * marks).view(np.int64) / scale.view(np.int64)
    values *= 1 - 2 * negative.view(np.int8)

    rows = np.flatnonzero(~plain)
    others = fields.select(rows).words().view(np.uint8)
    others[others == ord("_")] = ord("?")  # To NumPy, the id 103_1240 is a number.
    others[others[:, -1] != 0] = ord("?")  # So is the start of a field that is longer than the window.
    values[rows] = others.view(f"S{others.shape[1]}").ravel().astype(np.float64)
    return values


def first_non_number(fields: Fields) -> int:
    """The row that made `parse_numbers` fail."""

    def fails(row: int) -> bool:
        try:
            parse_numbers(fields.select(slice(row + 1)))
        except ValueError:
            return True
        return False

    return bisect_left(range(len(fields.starts)), True, key=fails)


def _ordinary(sizes: np.ndarray) -> np.ndarray:
    return (sizes >= 1e-3) & (sizes < 1e3)


def round_numbers(values: np.ndarray) -> np.ndarray:
    """Sizes from 0.001 to 1000 get ten significant digits, which is finer than float32. Others keep all."""
    sizes = np.abs(values)
    scale = _TENS.take(12 - sum((sizes >= 10.0**power).view(np.int8) for power in range(-2, 3)))
    return np.where(_ordinary(sizes), np.rint(values * scale) / scale, values)


_WHOLES = np.array([b"%s%d." % (sign, whole) for sign in (b"", b"-") for whole in range(1000)])
_TRIPLES = np.array([b"%03d" % triple for triple in range(1000)])


def format_numbers(values: np.ndarray) -> np.ndarray:
    """Byte strings that read back as exactly `values`, which come from `round_numbers`."""
    sizes = np.abs(values)
    ordinary = _ordinary(sizes)
    rest = np.rint(sizes * ordinary * 1e12).astype(np.int64)
    decimals = np.empty((len(values), 4), _TRIPLES.dtype)
    for column in (3, 2, 1, 0):
        higher = rest // 1000
        decimals[:, column] = _TRIPLES.take(rest - 1000 * higher)
        rest = higher
    texts = np.strings.add(_WHOLES.take(rest + 1000 * (values < 0)), decimals.view("S12").ravel())
    texts = np.strings.rstrip(np.strings.rstrip(texts, b"0"), b".").astype("S24")
    texts[~ordinary] = [repr(value) for value in values[~ordinary].tolist()]
    return texts
