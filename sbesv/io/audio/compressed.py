"""The formats that libraries decode: FLAC, Ogg and AIFF by libsndfile, MP3, M4A and the rest by FFmpeg.

Both libraries take many a cut file for a short one, so each format's own evidence is checked here.
"""

import os
import re
import struct
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import numpy as np

from sbesv.io.audio.sound import BLOCK_FRAMES, Sound, Undecodable, finite, read_at, size_of, truncated

# Playlists and the like would make FFmpeg open other files and addresses.
_CONTAINERS = "mp3,mov,aac,flac,ogg,wav,matroska,asf,amr,wv,ape,caf,ac3"
_CUT = r"(SSND|data|Data Size|riff|Riff size) *: \d+ \(should be"  # In libsndfile's log of a header.
_MAX_OGG_PAGE = 65307
_UNKNOWN_LENGTH = 1 << 62
_SHORTFALL_SECONDS = 0.2  # A container's duration may include an encoder's padding.


def is_single_ogg(file: IO[bytes]) -> bool:
    """Whether the first and last pages belong to one stream, which is all that libsndfile would read.

    A whole file ends with a complete page that has the end-of-stream flag.
    """
    tail = read_at(file, max(0, size_of(file) - _MAX_OGG_PAGE), _MAX_OGG_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise truncated("its last Ogg page is missing")
    return page[14:18] == read_at(file, 14, 4)


def _require_whole_mp3(file: IO[bytes], start: int) -> None:
    """Most encoders put a Xing or Info tag, which gives the stream's size, in the first frame."""
    tag = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{8})", read_at(file, start, 64), re.DOTALL)
    if tag and (promised := struct.unpack(">II", tag[1])[1]) > (held := size_of(file) - start):
        raise truncated(f"it has {held} of the {promised} bytes that its header promises")


def open_sndfile(file: IO[bytes]) -> Sound | None:
    """The sound, or None if libsndfile cannot open it or cannot tell its length."""
    import soundfile

    try:
        reader = soundfile.SoundFile(os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None
    if reader.frames > _UNKNOWN_LENGTH or reader.subtype.startswith("MPEG"):
        return None
    if reader.format != "FLAC" and re.search(_CUT, reader.extra_info):
        raise truncated("it is shorter than its header promises")

    def blocks(start: int = 0, stop: int = reader.frames) -> Iterator[np.ndarray]:
        try:
            if start:
                reader.seek(start)
            for first in range(start, stop, BLOCK_FRAMES):
                size = min(BLOCK_FRAMES, stop - first)
                block = reader.read(size, dtype="float32", always_2d=True)
                if len(block) < size:
                    raise truncated(f"it has {first + len(block)} of the {reader.frames} samples promised")
                yield finite(block) if reader.subtype in ("FLOAT", "DOUBLE") else block
        except soundfile.LibsndfileError as error:
            raise truncated(f"{reader.format} decoding failed") from error

    # Only FLAC promises exact seeking.
    return Sound(reader.samplerate, reader.channels, reader.frames, blocks, reader.format == "FLAC")


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    """The decoded frames. An MP3 may have tags between joined files, and anything after its last frame."""
    import av

    fault = None
    for packet in container.demux(stream):
        if fault and packet.size:
            raise fault
        try:
            yield from packet.decode()
        except av.InvalidDataError as error:
            if container.format.name != "mp3":
                raise
            fault = None if bytes(packet).startswith((b"ID3", b"TAG")) else error


def open_ffmpeg(file: IO[bytes], start: int) -> Sound:
    """`start` is the size of any ID3 tag."""
    import av

    _require_whole_mp3(file, start)
    file.seek(0)
    try:
        # A reader without a name, so that the content alone decides the format.
        reader = open(file.fileno(), "rb", closefd=False)  # noqa: SIM115
        container = av.open(reader, "r", container_options={"format_whitelist": _CONTAINERS})
        stream = container.streams.audio[0]
        frames = _frames(container, stream)
        first = next(frames)
    except (av.FFmpegError, IndexError, StopIteration, ValueError) as error:
        raise Undecodable("is truncated, or is not audio in a form that sbesv can decode") from error
    rate, channels = first.sample_rate, first.layout.nb_channels
    # Other containers' durations are estimates from the bit rate, or cover a video as well.
    exact = container.format.name.startswith(("mov", "flac"))
    promised = float((stream.duration or 0) * (stream.time_base or 0)) if exact else 0
    if container.format.name.startswith("matroska") and len(container.streams) == 1:
        promised = (container.duration or 0) / av.time_base

    def blocks() -> Iterator[np.ndarray]:
        converter = av.AudioResampler("flt", first.layout, rate, frame_size=BLOCK_FRAMES // 8)
        held = 0
        try:
            for frame in chain([first], frames, [None]):
                for converted in converter.resample(frame):
                    held += converted.samples
                    yield finite(converted.to_ndarray().reshape(-1, channels))
        except (av.FFmpegError, ValueError) as error:
            raise truncated(f"decoding failed after {held / rate:.1f} s") from error
        finally:
            container.close()
        if held / rate < promised - _SHORTFALL_SECONDS:
            raise truncated(f"it has {held / rate:.1f} of the {promised:.1f} s that its header promises")

    return Sound(rate, channels, None, blocks)
