"""The streams behind the saved states in this folder.

The signals are made here, from NumPy's frozen generator, and use nothing of the product: they must stay what
they were when the states were saved. Add cases freely, but change none.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

CHANNEL = np.array([1 + 0.5j, -0.4 + 0.3j, 0.2j])
ROLLOFF = 0.35


class Case(NamedTuple):
    settings: dict
    signal: dict = {}  # noqa: RUF012
    #: The sample at which the state was saved.
    cut: int = 3001
    #: What was done just before: `gap`, `flush` or `freeze`.
    last: str = ""

    @property
    def signals(self):
        return link(**self.signal)[:1] if "receiver" in self.settings else system(**self.signal)

    def run_to_cut(self, make_filter):
        adaptive = make_filter(**self.settings)
        adaptive.process(*(signal[: self.cut] for signal in self.signals))
        if self.last == "gap":
            adaptive.gap(LOST)
        elif self.last == "flush":
            adaptive.flush()
        elif self.last == "freeze":
            adaptive.retune(frozen=True)
        return adaptive

    @property
    def rest(self):
        return [signal[self.cut + LOST * (self.last == "gap") :] for signal in self.signals]


LOST = 100


def _noise(random, count, rms=1.0):
    return (random.standard_normal(count) + 1j * random.standard_normal(count)) * rms / np.sqrt(2)


@cache
def system(delay=0, dc=0.0, cubic=0.0, level=1.0, colour=0.0, count=7000):
    """`x`, and `d` through `CHANNEL` with noise 30 dB down. A few samples early on are impulses or invalid."""
    random = np.random.RandomState(1)
    x = np.convolve(_noise(random, count), [1, colour])[:count]
    bent = x - cubic * x * np.abs(x) ** 2
    d = np.roll(np.convolve(bent, CHANNEL)[:count], delay) + dc + _noise(random, count, 0.03)
    d[[700, 900]] += 3
    x *= level
    x[500] = np.inf
    return x.astype(np.complex64), (level * d).astype(np.complex64)


def points_of(constellation):
    levels = np.arange(-3, 4, 2) if constellation == "16qam" else np.array([-1, 1])
    points = (levels[:, None] + 1j * levels).ravel()
    return points / np.sqrt(np.mean(np.abs(points) ** 2))


def _pulse(t):
    """The root-raised-cosine pulse, a little to the side of its removable singularities."""
    t, r = t + 1e-7, ROLLOFF
    return (np.sin(np.pi * t * (1 - r)) + 4 * r * t * np.cos(np.pi * t * (1 + r))) / (
        np.pi * t * (1 - (4 * r * t) ** 2)
    )


@cache
def link(constellation="qpsk", rate=4.0, carrier=0.01, echo=0.3, starts=0, count=3500):
    """Samples at `rate` a symbol, and the symbols sent. There is only noise before the symbol `starts`.

    `carrier` is in cycles a symbol. The clock is 200 ppm fast, and there are DC, an echo and a few impulses.
    """
    random = np.random.RandomState(2)
    points = points_of(constellation)
    sent = points[random.randint(len(points), size=count)]
    if constellation == "pi4-dqpsk":
        sent[1::2] *= np.exp(0.25j * np.pi)
    on_air = np.convolve(sent * (np.arange(count) >= starts), [1, 1j * echo])[:count]
    if rate == 1:
        time, x = np.arange(count), on_air
    else:
        time = np.arange(int(count * rate / 1.0002)) / rate * 1.0002 - 0.3
        nearby = np.floor(time).astype(int)[:, None] + np.arange(-10, 12)
        x = (np.pad(on_air, 12)[nearby + 12] * _pulse(time[:, None] - nearby)).sum(axis=1)
    x = x * np.exp(2j * np.pi * (carrier * time + 0.1)) + _noise(random, len(x), 0.05 * np.sqrt(rate))
    x[[1000, 1100]] += 20
    return (250 * (x + 0.1 - 0.05j)).astype(np.complex64), sent


def _receiver(cut, last="", settings=None, stated=None, **signal):
    rates = {"sample_rate": 9600 * signal.get("rate", 4.0), "symbol_rate": 9600}
    receiver = {"constellation": signal.get("constellation", "qpsk")} | rates | (stated or {})
    return Case((settings or {}) | {"receiver": receiver}, signal, cut, last)


_ALGORITHMS = ("mccc-cvkw", "mccc", "amccc", "smccc", "rgklms", "rgklms-cvkw", "clms", "nlms", "rls", "rls-cvkw")
_SMALL = {"taps": 4, "order": 2}

FILTERS = {name: Case({"algorithm": name} | _SMALL) for name in _ALGORITHMS} | {
    "new": Case({}, cut=0),
    "young": Case({}, cut=150),
    "default": Case({}, {"level": 3000.0, "colour": 0.7}),
    "given-step": Case({"algorithm": "mccc", "step_size": 0.01, "kernel_width": 2.0, "taps": 4}),
    "given-forgetting": Case({"algorithm": "rls", "forgetting_factor": 0.99, "taps": 8}, {"colour": 0.9}),
    "delayed": Case({"delay": 37, "taps": 4}, {"delay": 37}),
    "advanced": Case({"delay": -11, "taps": 4}, {"delay": -11}),
    "dc": Case({"dc": True, "conjugate": True, "taps": 4}, {"dc": 0.5, "level": 0.01}),
    "cross-terms": Case(
        {"features": "polynomial", "update": "recursive", "cross_degree": 3, "cross_lags": 2} | _SMALL, {"cubic": 0.03}
    ),
    "split": Case({"algorithm": "rgklms-cvkw", "form": "split", "cross_degree": 2, "kernel_parameter": 0.05} | _SMALL),
    "gap": Case({"delay": 37, "taps": 4}, {"delay": 37}, last="gap"),
    "frozen": Case({"taps": 4}, last="freeze"),
    "diverged": Case({"algorithm": "clms", "step_size": 5.0, "taps": 4}),
}

_TRAINING = {"training": [[symbol.real, symbol.imag] for symbol in link()[1][600:700].tolist()]}

RECEIVERS = {
    "locked": _receiver(6001),
    "searching": _receiver(2901, starts=600),
    "off-centre": _receiver(9001, stated={"frequency_offset": 12_000}, constellation="16qam", rate=7.3, carrier=1.4),
    "before-training": _receiver(2801, stated=_TRAINING, starts=600),
    "in-training": _receiver(4001, stated=_TRAINING, starts=600),
    "trained": _receiver(6001, stated=_TRAINING, starts=600),
    "pi4-dqpsk": _receiver(5003, constellation="pi4-dqpsk"),
    "feedback": _receiver(5001, stated={"decision_feedback": True, "decisions": True}, echo=0.5),
    "flushed": _receiver(5001, "flush"),
    "receiver-gap": _receiver(5001, "gap"),
    "symbol-spaced": _receiver(1501, settings={"algorithm": "rls", "taps": 8}, rate=1.0),
    "nonlinear": _receiver(5001, settings={"algorithm": "rgklms", "update": "recursive", "order": 1, "taps": 8}),
}

CASES = FILTERS | RECEIVERS
#: The sessions of the store. Each has two named snapshots: `early` at sample 1,000, and `kept` at its cut.
STORED = ("default", "advanced", "locked")


def error_db(output, stretch):
    errors = output.error[stretch]
    return float(10 * np.log10(np.mean(np.abs(errors[np.isfinite(errors)]) ** 2)))


def alignment(symbols, sent):
    """The index in `sent` of the first of these symbols, and their turn in eighths, judged on the last 1,000."""
    correlation = np.correlate(sent, symbols[-1000:], "valid").conj()
    best = int(np.argmax(np.abs(correlation)))
    return best + 1000 - len(symbols), round(np.angle(correlation[best]) / (np.pi / 4)) % 8
