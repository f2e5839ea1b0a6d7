"""Adaptive filters that hold lock in impulsive noise and need no tuning.

Names load on first use, so that a client can import the configuration and the output types without numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadytap.config import FilterConfig, ReceiverConfig
    from steadytap.filter import Filter
    from steadytap.identification.fit import Fit
    from steadytap.identification.model import ExtrapolationWarning, Model
    from steadytap.identification.predistortion.predistorter import Predistorter, predistorter
    from steadytap.identification.predistortion.settings import PredistortSettings
    from steadytap.identification.procedure import identify
    from steadytap.identification.settings import IdentificationError, IdentifySettings
    from steadytap.output import Event, Output
    from steadytap.state.errors import SnapshotError
    from steadytap.surveying.procedure import survey, survey_recording
    from steadytap.surveying.result import Survey

__version__ = "0.1.0"
__all__ = [
    "Event",
    "ExtrapolationWarning",
    "Filter",
    "FilterConfig",
    "Fit",
    "IdentificationError",
    "IdentifySettings",
    "Model",
    "Output",
    "PredistortSettings",
    "Predistorter",
    "ReceiverConfig",
    "SnapshotError",
    "Survey",
    "identify",
    "predistorter",
    "survey",
    "survey_recording",
]

_MODULES = {
    "Event": "output",
    "Filter": "filter",
    "FilterConfig": "config",
    "Fit": "identification.fit",
    "ExtrapolationWarning": "identification.model",
    "Model": "identification.model",
    "identify": "identification.procedure",
    "IdentificationError": "identification.settings",
    "IdentifySettings": "identification.settings",
    "Output": "output",
    "predistorter": "identification.predistortion.predistorter",
    "Predistorter": "identification.predistortion.predistorter",
    "PredistortSettings": "identification.predistortion.settings",
    "ReceiverConfig": "config",
    "SnapshotError": "state.errors",
    "Survey": "surveying.result",
    "survey": "surveying.procedure",
    "survey_recording": "surveying.procedure",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'steadytap' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"steadytap.{_MODULES[name]}"), name)
    return value
