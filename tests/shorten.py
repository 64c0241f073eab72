"""A shorten encoder and a SPHERE writer, for making test files."""

import itertools

import numpy as np

DIFF0, DIFF1, DIFF2, DIFF3, QUIT, BLOCK_SIZE, SHIFT, LPC, ZEROS, VERBATIM = range(10)
PCM, ULAW = 5, 8
LPC_COEFFICIENTS = (50, -28, 6, -3)


class Bits:
    """Rice codes, most significant bit first."""

    def __init__(self):
        self.values, self.widths = [], []

    def unsigned(self, values, width):
        self.values.append(np.atleast_1d(np.asarray(values, np.int64)))
        self.widths.append(width)

    def signed(self, values, width):
        values = np.asarray(values)
        self.unsigned(np.where(values < 0, -2 * values - 1, 2 * values), width + 1)

    def long(self, value):
        self.unsigned(value.bit_length(), 2)
        self.unsigned(value, value.bit_length())

    def bytes(self):
        values = np.concatenate(self.values)
        widths = np.repeat(self.widths, [len(run) for run in self.values])
        ends = np.cumsum((values >> widths) + 1 + widths)
        marked = values & ((1 << widths) - 1) | 1 << widths
        bits = np.zeros(ends[-1] + -ends[-1] % 32, np.uint8)
        for place in range(widths.max() + 1):
            bits[ends[marked >> place & 1 == 1] - 1 - place] = 1
        return np.packbits(bits).tobytes()


def _mean(values, version):
    return int((int(np.sum(values)) + (len(values) // 2 if version > 1 else 0)) / max(len(values), 1))


def _residuals(command, line, past, offset, version):
    if command == DIFF0:
        return line[past:] - offset
    if command == LPC:
        total = np.convolve(line - offset, (0, *LPC_COEFFICIENTS))[past : len(line)]
        return line[past:] - offset - (total + (32 if version > 1 else 0) >> 5)
    return np.diff(line, command)[past - command :]


def encode(values, version=2, kind=PCM, block=256, means=4, commands=(DIFF1, DIFF2, DIFF0, DIFF3), shift=0):
    """The stream of (frames, channels) integers, which a decoder shifts left. `commands` are used in turn."""
    values = np.asarray(values, np.int64).reshape(len(values), -1)
    order = len(LPC_COEFFICIENTS) if LPC in commands else 0
    past, bits, turns = max(order, 3), Bits(), itertools.cycle(commands)
    for field in (kind, values.shape[1], block, order, means, 0):
        bits.long(field)
    if VERBATIM in commands:
        bits.unsigned(VERBATIM, 2), bits.unsigned(3, 5), bits.unsigned([1, 2, 255], 8)
        turns = (command for command in turns if command != VERBATIM)
    if shift:
        bits.unsigned([SHIFT, shift], 2)
    padded = np.pad(values, ((past, 0), (0, 0)))
    recent = [[0] * means for _ in values.T]
    mean_shift = shift if version > 1 else 0
    for start in range(0, len(values), block):
        if len(values) - start < block:
            bits.unsigned(BLOCK_SIZE, 2), bits.long(len(values) - start)
        for channel, line in enumerate(padded[start : start + past + block].T):
            command = next(turns) if line[past:].any() else ZEROS
            bits.unsigned(command, 2)
            if command != ZEROS:
                residuals = _residuals(
                    command, line, past, _mean(recent[channel], version) >> mean_shift, version
                )
                width = max(int(np.abs(residuals).mean()).bit_length() - 1, 0)
                bits.unsigned(width, 3)
                if command == LPC:
                    bits.unsigned(order, 2), bits.signed(LPC_COEFFICIENTS, 5)
                bits.signed(residuals, width)
            recent[channel] = [*recent[channel], _mean(line[past:], version) << mean_shift][1:]
    bits.unsigned(QUIT, 2)
    return b"ajkg" + bytes([version]) + bits.bytes()


def ulaw_values(codes):
    """Mu-law bytes as the integers of a stream of type ULAW."""
    codes = np.asarray(codes, np.int64)
    return np.where(codes >= 128, 255 - codes, codes - 128)


def sphere(body, frames, channels=1, rate=8000, coding="pcm", width=2, order="01", size=1024):
    """A SPHERE file. A field given as None is left out."""
    numbers = {
        "channel_count": channels,
        "sample_count": frames,
        "sample_rate": rate,
        "sample_n_bytes": width,
    }
    texts = {"sample_byte_format": order, "sample_coding": coding}
    lines = ["NIST_1A", f"{size:7}"]
    lines += [f"{name} -i {value}" for name, value in numbers.items() if value is not None]
    lines += [f"{name} -s{len(value)} {value}" for name, value in texts.items() if value is not None]
    return "\n".join([*lines, "end_head\n"]).encode().ljust(size) + body


def shortened(samples, version=2, rate=8000, **options):
    """A SPHERE file of 16-bit samples, (frames,) or (frames, channels), compressed with shorten."""
    coding = f"pcm,embedded-shorten-v{'2.00' if version == 2 else '1.09'}"
    channels = samples.size // len(samples)
    return sphere(encode(samples, version, **options), len(samples), channels, rate, coding)
