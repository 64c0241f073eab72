"""An open recording in any format, and the uncompressed samples that WAV and SPHERE share."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

BLOCK_FRAMES = 1 << 18

FFMPEG = "ffmpeg -v error -i {} -f wav -"


class BadAudio(Exception):
    """The cause and the remedy, to which the caller adds the utterance and the file."""


class Undecodable(BadAudio):
    """A form that sbesv cannot decode. `converter` is a command that may, with {} for the file."""

    def __init__(self, cause: str, converter: str = FFMPEG) -> None:
        super().__init__(cause)
        self.converter = converter


def truncated(evidence: str) -> BadAudio:
    return BadAudio(f"is truncated or damaged ({evidence}); copy it again")


@dataclass(frozen=True)
class Sound:
    """`blocks()` gives (frames, channels) float32 at full scale 1; if `seekable`, it takes start and stop."""

    rate: int
    channels: int
    frames: int | None  # None if only decoding tells.
    blocks: Callable[..., Iterator[np.ndarray]]
    seekable: bool = False

    def __post_init__(self) -> None:
        if not (1000 <= self.rate <= 768000 and 1 <= self.channels <= 64):
            raise truncated(f"its header gives {self.channels} channels at {self.rate} Hz")


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    """Up to `size` bytes. The file's position stays put, so threads can share it."""
    return os.pread(file.fileno(), size, offset)


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _g711() -> dict[str, np.ndarray]:
    """The value of each mu-law and A-law byte (ITU-T G.711)."""
    byte = np.arange(256)
    exponent, mantissa = np.divmod(~byte & 127, 16)
    ulaw = ((8 * mantissa + 132) << exponent) - 132
    exponent, mantissa = np.divmod((byte ^ 0x55) & 127, 16)
    alaw = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    sign = np.where(byte & 128, 1, -1) / 32768
    return {"ulaw": (sign * ulaw).astype(np.float32), "alaw": (sign * alaw).astype(np.float32)}


# The codings of one byte a sample, as tables. The others are named as NumPy names them, plus "<i3".
BYTE_CODINGS = {**_g711(), "u1": np.arange(-128, 128, dtype=np.float32) / 128}


def sample_bytes(coding: str) -> int:
    return 1 if coding in BYTE_CODINGS else int(coding[-1])


def finite(values: np.ndarray) -> np.ndarray:
    """Floats, checked. They may exceed 1, as some programs store 16-bit values unscaled."""
    if not np.abs(values).max(initial=0) < 2.0**32:
        raise BadAudio("holds NaN, infinite or huge samples; make it again, or remove it")
    return values


def _decode(raw: bytes, coding: str) -> np.ndarray:
    if coding in BYTE_CODINGS:
        return BYTE_CODINGS[coding].take(np.frombuffer(raw, np.uint8))
    if coding.endswith("i3"):
        padding = (1, 0) if coding[0] == "<" else (0, 1)
        words = np.pad(np.frombuffer(raw, np.uint8).reshape(-1, 3), ((0, 0), padding))
        return _decode(words.tobytes(), f"{coding[0]}i4")
    values = np.frombuffer(raw, coding)
    if values.dtype.kind == "i":
        return np.multiply(values, 2.0 ** (1 - 8 * values.itemsize), dtype=np.float32)
    return finite(values).astype(np.float32)


def raw_sound(file: IO[bytes], offset: int, frames: int, rate: int, channels: int, coding: str) -> Sound:
    """Interleaved samples from byte `offset` on."""
    stride = channels * sample_bytes(coding)

    def blocks(start: int = 0, stop: int = frames) -> Iterator[np.ndarray]:
        for first in range(start, stop, BLOCK_FRAMES):
            size = min(BLOCK_FRAMES, stop - first) * stride
            raw = read_at(file, offset + first * stride, size)
            if len(raw) < size:
                raise truncated("it shrank while it was being read")
            yield _decode(raw, coding).reshape(-1, channels)

    return Sound(rate, channels, frames, blocks, seekable=True)
