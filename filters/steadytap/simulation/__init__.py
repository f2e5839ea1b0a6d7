"""Test signals with a known truth and, in `experiments`, the experiments of the two papers."""

from steadytap.simulation.disturbances import Impulses, impulse_noise
from steadytap.simulation.modulations import modulated_link
from steadytap.simulation.signals import (
    CHANNEL,
    ECHOES,
    Echoes,
    Noise,
    System,
    alpha_stable,
    delayed,
    gaussian,
    impulses,
    link,
    ofdm,
    paper_system,
    random_symbols,
    saturate,
    shape_pulses,
    symbols_of,
    system,
    through,
)

__all__ = [
    "CHANNEL",
    "ECHOES",
    "Echoes",
    "Impulses",
    "Noise",
    "System",
    "alpha_stable",
    "delayed",
    "gaussian",
    "impulse_noise",
    "impulses",
    "link",
    "modulated_link",
    "ofdm",
    "paper_system",
    "random_symbols",
    "saturate",
    "shape_pulses",
    "symbols_of",
    "system",
    "through",
]
