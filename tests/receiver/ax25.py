"""Just enough of an AX.25 deframer to count the frames in BPSK."""

import numpy as np


def _has_valid_crc(bits):
    register = 0xFFFF
    for bit in bits:
        register = (register >> 1) ^ (0x8408 if (register ^ int(bit)) & 1 else 0)
    return register == 0xF0B8


def count_frames(symbols, scrambled=True):
    bits = (symbols.real > 0).astype(np.uint8)
    bits = 1 ^ bits[1:] ^ bits[:-1]  # NRZI
    if scrambled:
        bits = bits[17:] ^ bits[5:-12] ^ bits[:-17]  # the G3RUH scrambler, 1 + x^12 + x^17
    stuffed = "".join(map(str, bits)).split("01111110")
    frames = (frame.replace("111110", "11111") for frame in stuffed)
    return sum(len(frame) >= 17 * 8 and len(frame) % 8 == 0 and _has_valid_crc(frame) for frame in frames)
