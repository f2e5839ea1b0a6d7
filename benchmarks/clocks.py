"""What a clock offset costs a fit in time.

This file needs nothing but `steadytap.identify`, so it can also be run as a script on another release's library.
"""

from functools import partial
from timeit import repeat

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.signal import resample_poly

from steadytap import identify


def clocks() -> None:
    print("\nA 32-tap fit to a signal at four samples a symbol, seconds")
    for count in (1_000_000, 10_000_000):
        rng, size = np.random.default_rng(0), count // 4
        x = resample_poly(rng.normal(size=size) + 1j * rng.normal(size=size), 4, 1).astype(np.complex64)
        d = np.convolve(x, [1, 0.4 + 0.3j, -0.2j])[:count]
        noise = 0.01 * (rng.normal(size=count) + 1j * rng.normal(size=count))
        drifting = map_coordinates(d, [np.arange(count) / (1 + 50e-6)], order=5)
        for name, output in (("one clock", d), ("clocks 50 ppm apart", drifting)):
            fit = partial(identify, x, (output + noise).astype(np.complex64), taps=32)
            try:
                print(f"{count:>12,} samples, {name}: {min(repeat(fit, number=1, repeat=3)):.2f}")
            except ValueError as refusal:
                print(f"{count:>12,} samples, {name}: {refusal}")


if __name__ == "__main__":
    clocks()
