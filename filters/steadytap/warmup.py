"""Loading the kernels, or compiling them, before anyone waits for them.

Kernels choose among the parts at run time, so these few calls cover every configuration. The library alone loads only
those that it comes to use.
"""

import numpy as np

import steadytap


def warm_filters() -> None:
    plain = steadytap.Filter(delay=1, taps=1, input_scale=1.0)
    plain.seed([[1]])
    plain.process(np.ones(2), np.ones(2))
    plain.retune(step_size=0.1)
    plain.process(np.ones(2), np.ones(2))
    steadytap.Filter.restore(plain.snapshot())
    # A blind lock, and then a known sequence within it.
    sent = np.exp(0.5j * np.pi * (np.random.default_rng(0).integers(4, size=1024) + 0.5))
    link = {"sample_rate": 4, "symbol_rate": 1, "training": sent[400:464]}
    steadytap.Filter(algorithm="rgklms", taps=2, receiver=link).process(np.repeat(sent, 4))


def warm_modulations() -> None:
    """OQPSK, GMSK and NRZ share one set of kernels, and FSK has another."""
    sent = np.sign(np.random.default_rng(0).normal(size=384)).repeat(4)
    for name, x in (("nrz", sent), ("fsk", np.exp(0.25j * np.pi * np.cumsum(sent)))):
        steadytap.Filter(receiver={"constellation": name, "sample_rate": 4}).process(x)


def warm_identification() -> None:
    x = np.random.default_rng(0).normal(size=64)
    steadytap.identify(x, x, taps=1, delay=0, method="online")
    steadytap.identify(x, x, taps=1, clock_offset_ppm=1)
