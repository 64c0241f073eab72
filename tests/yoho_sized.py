"""Stretch a SPEAKER/SESSION/file tree of 8 kHz speech to YOHO's size, for timing the YOHO recipe.

Usage: python tests/yoho_sized.py SPEECH_DIR OUT_DIR

OUT_DIR gets 138 speakers, 18,768 shorten files and 21 hours. Each voice is used at several speeds and its
files overlap, so the error rates mean nothing.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soxr
from layouts import _read, _speakers, _write
from shorten import shortened

SPEAKERS, RATE, FILE_SAMPLES = 138, 8000, 32200
SESSIONS = {"enroll": (4, 24), "verify": (10, 4)}  # Sessions, and files in each.


def write_speaker(corpus, number, sessions, speed):
    for part, sources in zip(SESSIONS, (sessions[:1], sessions[1:]), strict=True):
        speech = soxr.resample(_read(*(path for session in sources for path in session)), RATE * speed, RATE)
        starts = np.linspace(0, len(speech), np.prod(SESSIONS[part]), endpoint=False).astype(int)
        for (session, place), start in np.ndenumerate(starts.reshape(SESSIONS[part])):
            samples = speech.take(np.arange(start, start + FILE_SAMPLES), mode="wrap")
            path = Path(corpus, f"{part}/{101 + number}/{session + 1}/21_{21 + place}_51.wav")
            _write(path, shortened(samples, version=1))


def main(speech, corpus):
    voices = [sessions for sessions in _speakers(speech).values() if len(sessions) > 1]
    speeds = np.linspace(0.85, 1.15, -(-SPEAKERS // len(voices)))
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(
                write_speaker, corpus, number, voices[number % len(voices)], speeds[number // len(voices)]
            )
            for number in range(SPEAKERS)
        ]
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
