"""RIFF WAV, parsed here because libsndfile takes a cut file for a short one, and a streamed one for empty."""

import struct
from typing import IO

from sbesv.io.audio.sound import Sound, raw_sound, read_at, size_of, truncated

_EXTENSIBLE = 0xFFFE
# (format tag, bytes a sample) -> coding
_CODINGS = {
    (1, 1): "u1",
    (1, 2): "<i2",
    (1, 3): "<i3",
    (1, 4): "<i4",
    (3, 4): "<f4",
    (3, 8): "<f8",
    (6, 1): "alaw",
    (7, 1): "ulaw",
}
_MAX_CHUNKS = 1000


def _is_unset(size: int) -> bool:
    """Whether a data size is one that programs write to a pipe: 0, or just short of 2^31 or 2^32."""
    return size == 0 or -size % (1 << 31) < 1 << 13


def open_wav(file: IO[bytes]) -> Sound | None:
    """The sound, or None if it is whole but compressed."""
    position, layout = 12, b""
    for _ in range(_MAX_CHUNKS):
        chunk = read_at(file, position, 48)
        name, size = chunk[:4], int.from_bytes(chunk[4:8], "little")
        position += 8
        if name == b"data" or len(chunk) < 8:
            break
        if name == b"fmt ":
            layout = chunk[8 : 8 + size]
        position += size + size % 2
    held = size_of(file) - position
    if name != b"data" or held < 0 or len(layout) < 16:
        raise truncated("its WAV header is incomplete")
    if not _is_unset(size) and size > held:
        raise truncated(f"it has {held} of the {size} bytes of samples that its header promises")
    if size > held or (size == 0 and chunk[8:12] not in (b"LIST", b"id3 ")):
        size = held
    tag, channels, rate, _, stride = struct.unpack_from("<HHIIH", layout)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(layout[24:26], "little")
    coding = _CODINGS.get((tag, stride // max(channels, 1)))
    return raw_sound(file, position, size // stride, rate, channels, coding) if coding else None
