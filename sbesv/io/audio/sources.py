"""From a line of wav.scp to an open Sound: files, commands, and a cache for recordings with many segments."""

import signal
import subprocess
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from sbesv.io.audio import compressed
from sbesv.io.audio.sound import BadAudio, Sound, raw_sound, read_at, size_of
from sbesv.io.audio.sphere import open_sphere
from sbesv.io.audio.wav import open_wav
from sbesv.io.datadir import Recording

_SNDFILE_OPENINGS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"FORM", b".snd", b"caff")
_CACHE_BYTES, _CACHE_FILES = 1 << 31, 128


def looks_like_audio(opening: bytes) -> bool:
    """Judge a file that has no telling suffix by its first 12 bytes."""
    return opening[8:12] in (b"WAVE", b"M4A ") or opening.startswith((b"NIST_1A", b"fLaC", b"OggS", b"ID3"))


def _open_sound(file: IO[bytes]) -> Sound:
    """Choose the decoder by content."""
    opening = read_at(file, 0, 12)
    if not opening:
        raise BadAudio("is empty; record or copy it again, or remove it")
    if opening.startswith(b"NIST_1A"):
        return open_sphere(file)
    if opening.startswith(b"RIFF") and opening.endswith(b"WAVE") and (sound := open_wav(file)):
        return sound
    is_ogg = opening.startswith(b"OggS") and compressed.is_single_ogg(file)
    if (is_ogg or opening.startswith(_SNDFILE_OPENINGS)) and (sound := compressed.open_sndfile(file)):
        return sound
    tag = 10 + sum(byte << 7 * place for place, byte in enumerate(opening[9:5:-1]))
    return compressed.open_ffmpeg(file, tag if opening.startswith(b"ID3") else 0)


def run_pipe(command: str, output: IO[bytes]) -> None:
    """Run a command of an scp file to its end, so that a failure is known before its output is used."""
    words = ["bash", "-o", "pipefail", "-c", command]
    result = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE)
    if result.returncode not in (0, 128 + signal.SIGPIPE):  # A later stage may stop reading early.
        said = " / ".join(result.stderr.decode(errors="replace").strip().splitlines()[-5:])[-1000:]
        raise BadAudio(
            f"failed with status {result.returncode} (stderr: {said or 'empty'}); mend the command"
        )
    output.seek(0)


@contextmanager
def opened(recording: Recording) -> Iterator[Sound]:
    """The whole recording, for one pass."""
    with tempfile.TemporaryFile(buffering=0) if recording.piped else open(recording.source, "rb", 0) as file:
        if recording.piped:
            run_pipe(recording.source, file)
        yield _open_sound(file)


@dataclass
class _Decoded:
    """A recording decoded into a nameless temporary file, which lasts as long as anyone reads it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    sound: Sound | None = None
    fault: BadAudio | None = None
    size: int = 0

    def fill(self, source: Sound) -> Sound:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.writelines(block.data for block in source.blocks())
        file.flush()
        self.size = size_of(file)
        self.sound = raw_sound(
            file, 0, self.size // (4 * source.channels), source.rate, source.channels, "f4"
        )
        return self.sound


_cache: OrderedDict[Recording, _Decoded] = OrderedDict()
_cache_lock = threading.Lock()


def _cached(recording: Recording) -> _Decoded:
    with _cache_lock:
        entry = _cache.setdefault(recording, _Decoded())
        _cache.move_to_end(recording)
        while (
            len(_cache) > _CACHE_FILES or sum(one.size for one in _cache.values()) - entry.size > _CACHE_BYTES
        ):
            _cache.popitem(last=False)
        return entry


@contextmanager
def opened_seekable(recording: Recording) -> Iterator[Sound]:
    """The recording, for reading a segment. One that cannot seek is decoded once for all its segments."""
    if not recording.piped and recording not in _cache:
        with opened(recording) as sound:
            if sound.seekable:
                yield sound
                return
    entry = _cached(recording)
    with entry.lock:
        if entry.fault:
            raise entry.fault
        try:
            if not (decoded := entry.sound):
                with opened(recording) as sound:
                    decoded = entry.fill(sound)
        except BadAudio as fault:
            entry.fault = fault
            raise
    yield decoded
