"""Pulse shapes, as functions of time in symbols."""

import numpy as np

from steadytap.arrays import Doubles


def root_raised_cosine(t: Doubles, rolloff: float) -> Doubles:
    """The pulse of unit energy whose square in frequency is a raised cosine."""
    # This form of the inverse transform has no poles to treat apart.
    pulse: Doubles = (1 - rolloff) * np.sinc((1 - rolloff) * t) + rolloff * (
        np.cos(np.pi * (t + 0.25)) * np.sinc(rolloff * t + 0.25)
        + np.cos(np.pi * (t - 0.25)) * np.sinc(rolloff * t - 0.25)
    )
    return pulse


def windowed_sinc(t: Doubles, half_length: float, beta: float) -> Doubles:
    """`sinc(t)` under a Kaiser window that ends at `half_length`."""
    inside = np.clip(1 - (t / half_length) ** 2, 0, None)
    pulse: Doubles = np.sinc(t) * np.i0(beta * np.sqrt(inside)) / np.i0(beta) * (inside > 0)
    return pulse
