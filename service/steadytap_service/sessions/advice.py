"""A session's settings as a person would give them, and what its diagnosis says they should be."""

import re
from typing import Any, get_args

from steadytap import FilterConfig
from steadytap.config.choices import Constellation


def chosen_settings(config: FilterConfig) -> dict[str, Any]:
    """Those that differ from the defaults. They make a filter with the same `config`."""
    plain = FilterConfig(algorithm=config.algorithm)
    named = {name for name, value in config if value != getattr(plain, name)} | {"algorithm"}
    settings = config.model_dump(mode="json", include=named - {"receiver"})
    if receiver := config.receiver:
        signal = receiver.model_dump(mode="json", include={"constellation", "sample_rate", "symbol_rate"})
        settings["receiver"] = signal | receiver.model_dump(mode="json", exclude_defaults=True)
    return settings


def corrections(config: FilterConfig, diagnosis: str | None) -> dict[str, Any]:
    """The receiver's settings for which the diagnosis names a better value."""
    found: dict[str, Any] = {}
    if not (config.receiver and diagnosis):
        return found
    if rate := re.search(r"symbol rate looks like (\d[\d,]*(\.\d+)?)", diagnosis):
        found["symbol_rate"] = float(rate[1].replace(",", ""))
    if (name := re.search(r"looks like ([\w-]+)", diagnosis.lower())) and name[1] in get_args(Constellation):
        found["constellation"] = name[1]
    return {setting: value for setting, value in found.items() if value != getattr(config.receiver, setting)}
