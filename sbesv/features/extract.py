"""From samples to finished features, for MFCC and PLP alike."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sbesv.errors import UserError
from sbesv.features import spectra, trajectories
from sbesv.features.frontend import FrontEnd
from sbesv.features.tables import tables
from sbesv.features.vad import speech_frames

MIN_FRAMES = 10
_CHUNK_FRAMES = 32 * spectra.LANES


class NoSpeechError(UserError):
    """Samples that give no features. The message is the cause alone: the caller names the recording."""


class Extracted(NamedTuple):
    frames: np.ndarray  # (T, D) float32
    heard: int  # The frames before the VAD.


def _chunks(front: FrontEnd, blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, int]]:
    """Runs of samples, each led by the sample before it, with their numbers of frames.

    The runs are the same however the samples were cut into `blocks`.
    """
    shift, overlap = front.shift, front.length - front.shift
    step = _CHUNK_FRAMES * shift
    samples, least = np.zeros(1, np.float32), front.length + (MIN_FRAMES - 1) * shift
    for block in blocks:
        samples = np.concatenate([samples, block], dtype=np.float32)
        while len(samples) > 1 + step + overlap:
            yield samples[: 1 + step + overlap], _CHUNK_FRAMES
            samples, least = samples[step:], 0
    left = len(samples) - 1
    if left < least:
        had, needed = (f"{1000 * count / front.sample_frequency:.3g} ms" for count in (left, least))
        raise NoSpeechError(f"is too short: {had}, where {needed} are needed" if left else "is empty")
    yield samples, -((overlap - left) // shift)


def _cepstra(front: FrontEnd, samples: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A chunk's (C, frames) cepstra, its log energies, and which frames are not digital silence."""
    table, emphasis = tables(front), np.float32(front.preemphasis_coefficient)
    bands, varies = spectra.band_energies(
        samples, frames, front.shift, emphasis, table.window, table.twiddles, table.bank
    )
    np.log(bands, out=bands)
    energy, bands = bands[0].copy(), bands[1:]
    if not np.isfinite(energy.max()):
        raise NoSpeechError("has samples that are not numbers, or far beyond full scale")
    if front.kind == "plp":
        bands *= 1 / 3  # Loudness is the cube root of power.
        lags = spectra.project(table.cosines, np.exp(bands, out=bands))
        cepstra = spectra.all_pole_cepstra(lags, front.num_ceps)
        np.log(cepstra[0], out=cepstra[0])
    else:
        cepstra = spectra.project(table.cosines, bands)
    cepstra *= table.lifter
    if front.use_energy:
        cepstra[0] = energy
    return cepstra, energy, varies


def extract(front: FrontEnd, blocks: Iterable[np.ndarray]) -> Extracted:
    """The features of one recording, from blocks of mono samples at the front end's rate.

    Memory follows the features, not the audio. The result depends on the samples and `front` alone.
    """
    parts = [_cepstra(front, *chunk) for chunk in _chunks(front, blocks)]
    cepstra, energy, varies = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    del parts
    heard, sounding = len(varies), np.count_nonzero(varies)
    if not sounding:
        raise NoSpeechError("is silent: its samples are constant")
    if front.vad and sounding < heard:  # Digital silence has no level, so it must not reach a delta.
        cepstra, energy = cepstra.compress(varies, axis=1), energy[varies]
    kept = speech_frames(energy, front.vad_range, front.vad_noise_margin) if front.vad else np.arange(heard)
    if (found := min(len(kept), int(sounding))) < MIN_FRAMES:
        raise NoSpeechError(
            f"is nearly silent: speech in {found} of {heard} frames, where {MIN_FRAMES} are needed"
        )
    if front.rasta:
        trajectories.rasta(cepstra)
    # The recording level is an offset of value 0 alone, which the VAD removes even without normalisation.
    centred = int(front.vad) if front.normalise == "none" else front.width
    scaled = front.normalise == "mean-variance"
    frames = trajectories.finish(cepstra, kept, front.delta_order, front.delta_window, centred, scaled)
    return Extracted(frames, heard)
