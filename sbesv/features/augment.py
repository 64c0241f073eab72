"""Effects that make a recording sound like another session, channel or speaker.

Each takes (N,) float32 samples at `rate` Hz and draws what it needs from `random`.
"""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from sbesv.parallel import spans

Random = np.random.Generator

_FILTER_SECONDS = 0.032
_TELEPHONE_RATE = 8000
CODECS = ("ULAW", "ALAW", "GSM610", "IMA_ADPCM")
_PEAK = 0.99


def seeded(*names: object) -> Random:
    """A generator that depends on `names` alone."""
    return np.random.default_rng(list(hashlib.sha256("\n".join(map(str, names)).encode()).digest()))


def _amplitude(decibels: np.ndarray | float) -> np.ndarray:
    return np.power(10, decibels / 20)


def _power(samples: np.ndarray) -> float:
    return float(np.square(samples).mean(dtype=np.float64))


def _within_full_scale(samples: np.ndarray) -> np.ndarray:
    return samples * np.float32(_PEAK / max(_PEAK, np.abs(samples).max()))


def filtered(samples: np.ndarray, rate: int, response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`samples` through a linear-phase filter, with no delay, whose gain is `response(hertz)`."""
    taps = 1 << int(np.ceil(np.log2(rate * _FILTER_SECONDS)))
    impulse = (
        np.fft.fftshift(np.fft.irfft(response(np.fft.rfftfreq(taps, 1 / rate)))) * np.hanning(taps + 1)[:-1]
    )
    size, step = 8 * taps, 7 * taps
    spectrum = np.fft.rfft(impulse, size).astype(np.complex64)
    rows = np.zeros((len(samples) // step + 2, step), np.float32)
    rows.ravel()[: len(samples)] = samples
    out = np.zeros_like(rows)
    for span in spans(len(rows) - 1, 64):  # Overlap-add. The last row is there to take the tail.
        pieces = np.fft.irfft(np.fft.rfft(rows[span], size) * spectrum)
        out[span] += pieces[:, :step]
        out[span.start + 1 : span.stop + 1, :taps] += pieces[:, step:]
    return out.ravel()[taps // 2 : taps // 2 + len(samples)]


def _mixed(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    return samples + noise * np.float32(np.sqrt(_power(samples) / _power(noise)) * _amplitude(-snr))


def speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Played `factor` times as fast, which also scales the pitch and the formants."""
    return samples if factor == 1 else soxr.resample(samples, factor, 1)


def channel(samples: np.ndarray, rate: int, random: Random) -> np.ndarray:
    """A microphone: a tilt and four peaks or dips, and, half the time each, a low and a high shelf."""
    nyquist = rate / 2
    tilt = random.uniform(-12, 12)
    centres, widths, heights = random.uniform([0, 0.03, -9], [1, 0.2, 9], (4, 3)).T
    low, high = random.uniform(50, 400), random.uniform(0.7, 0.98) * nyquist
    low_depth, high_depth = random.uniform(10, 40, 2) * random.integers(2, size=2)

    def response(hertz: np.ndarray) -> np.ndarray:
        place = hertz / nyquist
        peaks = np.exp(-0.5 * ((place[:, None] - centres) / widths) ** 2) @ heights
        shelves = low_depth * np.clip(1 - hertz / low, 0, 1)
        shelves += high_depth * np.clip((hertz - high) / (nyquist - high), 0, 1)
        return _amplitude(tilt * (place - 0.25) + peaks - shelves)

    return filtered(samples, rate, response)


def noise(samples: np.ndarray, rate: int, random: Random, snr: float) -> np.ndarray:
    """With Gaussian noise `snr` dB below the mean power. Its spectrum falls by 0 to 6 dB an octave."""
    slope = random.uniform(0, 1)
    white = random.standard_normal(len(samples), np.float32)
    return _mixed(samples, filtered(white, rate, lambda hertz: (1 + hertz / 200) ** -slope), snr)


def encoded(samples: np.ndarray, rate: int, subtype: str) -> bytes:
    """A WAV file in one of libsndfile's codings, turned down if it would clip."""
    file = io.BytesIO()
    soundfile.write(file, _within_full_scale(samples), rate, subtype, format="WAV")
    return file.getvalue()


def codec(samples: np.ndarray, rate: int, subtype: str) -> np.ndarray:
    """Encoded and decoded at 8 kHz."""
    narrow = np.pad(speed(samples, rate / _TELEPHONE_RATE), (0, 1))
    decoded, _ = soundfile.read(io.BytesIO(encoded(narrow, _TELEPHONE_RATE, subtype)), dtype="float32")
    return speed(decoded, _TELEPHONE_RATE / rate)[: len(samples)]


def gain(samples: np.ndarray, random: Random) -> np.ndarray:
    """From 12 dB quieter to 6 dB louder."""
    return samples * np.float32(_amplitude(random.uniform(-12, 6)))


def telephone(samples: np.ndarray, rate: int, random: Random) -> np.ndarray:
    """A test condition: a rippled Butterworth band-pass, white noise at 25 to 35 dB SNR, and a gain.

    Its filters are of another family than those of `channel`, so that training never sees them.
    """
    low, high = random.uniform(200, 400), random.uniform(3000, 3600)
    low_order, high_order = random.integers(2, 5), random.integers(6, 13)
    depth, period, phase = random.uniform([1, 600, 0], [3, 2000, 2 * np.pi])

    def response(hertz: np.ndarray) -> np.ndarray:
        rise = (hertz / low) ** (2 * low_order)
        band = np.sqrt(rise / (1 + rise) / (1 + (hertz / high) ** (2 * high_order)))
        return band * _amplitude(depth * np.sin(2 * np.pi * hertz / period + phase))

    hiss = random.standard_normal(len(samples), np.float32)
    return gain(_mixed(filtered(samples, rate, response), hiss, random.uniform(25, 35)), random)


@dataclass(frozen=True)
class Effects:
    """Effects by name, applied in order, each with the given probability. SNRs are in dB."""

    names: Sequence[str]
    probability: float = 1.0
    min_snr: float = 10.0
    max_snr: float = 30.0

    def apply(self, samples: np.ndarray, rate: int, random: Random) -> np.ndarray:
        """The changed samples, which may exceed full scale."""
        effects: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "channel": lambda x: channel(x, rate, random),
            "noise": lambda x: noise(x, rate, random, random.uniform(self.min_snr, self.max_snr)),
            "codec": lambda x: codec(x, rate, str(random.choice(CODECS))),
            "gain": lambda x: gain(x, random),
            "telephone": lambda x: telephone(x, rate, random),
        }
        for name in self.names:
            if random.random() < self.probability:
                samples = effects[name](samples)
        return samples
