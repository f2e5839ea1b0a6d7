"""The names that settings choose among."""

from typing import Any, Literal, get_args

Algorithm = Literal["mccc-cvkw", "mccc", "amccc", "smccc", "rgklms", "rgklms-cvkw", "clms", "nlms", "rls", "rls-cvkw"]
Features = Literal["linear", "widely_linear", "reduced_gaussian", "polynomial"]
Width = Literal["none", "fixed", "cvkw", "amccc", "smccc"]
Update = Literal["gradient", "normalized", "recursive"]
Form = Literal["envelope", "split"]
Constellation = Literal[
    "bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "64qam", "256qam", "16apsk", "32apsk", "oqpsk", "gmsk", "fsk", "nrz"
]
Modulation = Literal["linear", "oqpsk", "gmsk", "fsk", "nrz"]

#: The modulations that are more than a constellation, and the points on which their symbols are given out.
POINTS_OF: dict[Any, Constellation] = {"oqpsk": "qpsk", "gmsk": "bpsk", "fsk": "bpsk", "nrz": "bpsk"}

BITS_PER_SYMBOL: dict[Constellation, int] = {
    "bpsk": 1,
    "qpsk": 2,
    "pi4-dqpsk": 2,
    "8psk": 3,
    "16qam": 4,
    "64qam": 6,
    "256qam": 8,
    "16apsk": 4,
    "32apsk": 5,
    "oqpsk": 2,
    "gmsk": 1,
    "fsk": 1,
    "nrz": 1,
}
#: Those whose bits may lie in the changes from one symbol to the next.
DIFFERENTIAL: tuple[Constellation, ...] = ("bpsk", "qpsk", "pi4-dqpsk", "8psk", "oqpsk", "gmsk", "fsk", "nrz")

ALGORITHMS: dict[Algorithm, tuple[Features, Width, Update]] = {
    "mccc-cvkw": ("linear", "cvkw", "normalized"),
    "mccc": ("linear", "fixed", "gradient"),
    "amccc": ("linear", "amccc", "gradient"),
    "smccc": ("linear", "smccc", "gradient"),
    "rgklms": ("reduced_gaussian", "none", "normalized"),
    "rgklms-cvkw": ("reduced_gaussian", "cvkw", "normalized"),
    "clms": ("linear", "none", "gradient"),
    "nlms": ("linear", "none", "normalized"),
    "rls": ("linear", "none", "recursive"),
    "rls-cvkw": ("linear", "cvkw", "recursive"),
}


def code_of(part: Any, name: str) -> int:
    """The number by which kernels know one of the choices of `Features`, `Width` or `Update`."""
    return get_args(part).index(name)
