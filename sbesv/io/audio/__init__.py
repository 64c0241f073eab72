"""Reading an utterance's samples, whatever the format, rate and channels of its recording."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from sbesv.errors import UserError
from sbesv.io.audio.sound import BadAudio, Sound, Undecodable
from sbesv.io.audio.sources import opened, opened_seekable
from sbesv.io.datadir import CHANNELS, Utterance

_OVERSHOOT_SECONDS = 0.5  # As in Kaldi, a segment may end this far past its recording.
_SAME_CHANNELS = 1e-3  # Lossy codecs leave two copies of one signal differing by up to this share of energy.


class _TwoSides(BadAudio):
    pass


class ChannelError(UserError):
    """Good audio that awaits a choice of channel, and so is never to be skipped as bad."""


@contextmanager
def _naming(utterance: Utterance) -> Iterator[None]:
    """Report a fault with the item and its file or command."""
    recording = utterance.recording
    try:
        yield
    except Undecodable as fault:
        converter = fault.converter.format(shlex.quote(recording.source))
        line = f"to convert it, put this line in wav.scp: {recording.id} {converter} |"
        remedy = "make the command write WAV to its standard output" if recording.piped else line
        raise UserError(f"{utterance}: {fault}; {remedy}") from fault
    except _TwoSides as fault:
        raise ChannelError(f"{utterance}: {fault}") from fault
    except BadAudio as fault:
        raise UserError(f"{utterance}: {fault}") from fault
    except OSError as error:
        literal = recording.source[0] in "~$\"'" and not recording.piped
        remedy = "write the path in full, without quotes, ~ or $" if literal else "check the path"
        if error.filename != recording.source:
            remedy = "check the file, and the space in the temporary folder (TMPDIR)"
        raise UserError(f"{utterance}: cannot be read: {error.strerror}; {remedy}") from error


def _span(utterance: Utterance, sound: Sound) -> tuple[int, int]:
    """A segment's first frame, and the one after its last."""
    frames = sound.frames or 0
    seconds = frames / sound.rate
    end = seconds if utterance.end is None else utterance.end
    if utterance.start >= seconds or end > seconds + _OVERSHOOT_SECONDS:
        raise BadAudio(
            f"lasts {seconds:.2f} s, but the segment is {utterance.start:g} to {end:g} s; correct segments"
        )
    return round(utterance.start * sound.rate), min(round(end * sound.rate), frames)


def _common_channel(blocks: Iterable[np.ndarray], channels: int) -> Iterator[np.ndarray]:
    """The first channel of a recording whose channels must all be the same."""
    energy = difference = 0.0
    for block in blocks:
        first = block[:, 0].copy()
        energy += float(np.square(first).sum())
        difference += sum(float(np.square(other - first).sum()) for other in block.T[1:])
        yield first
    if difference > _SAME_CHANNELS * energy:
        raise _TwoSides(f"has {channels} different channels; choose one with --channel A or --channel B")


def _mono(sound: Sound, utterance: Utterance, channel: str | None) -> Iterator[np.ndarray]:
    blocks = sound.blocks(*_span(utterance, sound)) if utterance.is_segment else sound.blocks()
    if sound.channels == 1:
        if utterance.channel == "B":
            raise BadAudio("has one channel, and segments asks for the second; correct segments")
        return (block[:, 0] for block in blocks)
    if side := utterance.channel or channel:
        return (block[:, CHANNELS.index(side)].copy() for block in blocks)
    return _common_channel(blocks, sound.channels)


def _resampled(blocks: Iterable[np.ndarray], source: int, target: int) -> Iterator[np.ndarray]:
    import soxr

    stream = soxr.ResampleStream(source, target, 1)
    try:
        yield from map(stream.resample_chunk, blocks)
        yield stream.resample_chunk(np.empty(0, np.float32), last=True)
    finally:
        del stream  # An error's traceback would keep it until exit, where soxr reports it as a leak.


def read_audio(utterance: Utterance, rate: int, channel: str | None = None) -> Iterator[np.ndarray]:
    """Mono float32 blocks at `rate`, with full scale at 1. Thread-safe.

    `channel` ("A" or "B") applies to a recording of several channels if the utterance names none.
    Some faults show only at the end, so use nothing until the last block has come.
    """
    opener = opened_seekable if utterance.is_segment else opened
    with _naming(utterance), opener(utterance.recording) as sound:
        blocks = _mono(sound, utterance, channel)
        empty = True
        for block in blocks if sound.rate == rate else _resampled(blocks, sound.rate, rate):
            if len(block):
                empty = False
                yield block
        if empty:
            raise BadAudio("is empty (it has no samples); record or copy it again, or remove it")


def duration(utterance: Utterance) -> float:
    """Seconds, from the segment or the header where they tell, and otherwise by decoding."""
    if utterance.end is not None:
        return utterance.end - utterance.start
    with _naming(utterance), opened(utterance.recording) as sound:
        frames = sum(map(len, sound.blocks())) if sound.frames is None else sound.frames
        return frames / sound.rate - utterance.start


def channel_count(utterance: Utterance) -> int:
    with _naming(utterance), opened(utterance.recording) as sound:
        return sound.channels
