"""From the options of `steadytap stream` to a filter's configuration."""

from pathlib import Path
from typing import Any, get_args

import orjson

from steadytap.config import FilterConfig, ReceiverConfig
from steadytap.config.choices import Constellation
from steadytap.config.receiver import MAX_POINTS, MAX_TRAINING
from steadytap.recordings import format_of, open_recording, split_variable
from steadytap_cli.options import given


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _read_config(text: str) -> dict[str, Any]:
    try:
        settings = orjson.loads(text if _is_json(text) else Path(text).read_text(encoding="utf-8-sig"))
    except orjson.JSONDecodeError as error:
        raise ValueError(f"--config is not valid JSON: {error}") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("receiver") or {}, dict):
        raise ValueError("--config must be a JSON object of settings")
    return settings


def files_of(options: dict[str, Any]) -> list[str]:
    """The options that may name a file to read."""
    values = (options[name] for name in ("config", "training", "constellation"))
    return [value for value in values if value and not _is_json(value)]


def given_settings(config: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """`--config`, with the single options on top. A sample rate alone does not make a receiver."""
    settings = (_read_config(config) if config else {}) | given(FilterConfig, options)
    receiver = given(ReceiverConfig, options)
    if "training" in receiver:
        receiver["training"] = open_recording(receiver["training"], limit=MAX_TRAINING).read(MAX_TRAINING)[:, 0]
    if (name := receiver.get("constellation")) and name not in get_args(Constellation):
        known = name.lower().replace("-", "").replace("/", "").replace("pi4", "pi4-")
        is_file = Path(name).is_file() or format_of(split_variable(name)[0])
        receiver["constellation"] = (
            open_recording(name, limit=MAX_POINTS, is_timed=False).read(MAX_POINTS)[:, 0] if is_file else known
        )
    if receiver.keys() - {"sample_rate"} or settings.get("receiver") is not None:
        settings["receiver"] = (settings.get("receiver") or {}) | receiver
    return settings


def complete(settings: dict[str, Any], file_rate: float | None) -> FilterConfig:
    """Fill in the sample rate from the recording, and validate."""
    if (receiver := settings.get("receiver")) is not None:
        receiver = ({"sample_rate": file_rate} if file_rate else {}) | receiver
        if ("sample_rate" in receiver) != ("symbol_rate" in receiver):
            missing = "--symbol-rate" if "sample_rate" in receiver else "--sample-rate, which the source does not state"
            raise ValueError(f"a receiver needs {missing}")
        settings = settings | {"receiver": receiver}
    return FilterConfig.model_validate(settings)


def continued(session: dict[str, Any], settings: dict[str, Any], file_rate: float | None) -> FilterConfig:
    """The configuration of a session that goes on. Settings may repeat it, but not contradict it."""
    config = FilterConfig.model_validate(session["config"])
    receiver = config.receiver and config.receiver.model_dump()
    if settings.get("receiver") is not None:
        receiver = (receiver or {}) | settings["receiver"]
    repeated = FilterConfig.model_validate(session["config"] | settings | {"receiver": receiver})
    if different := [name for name, value in repeated if value != getattr(config, name)]:
        raise ValueError(
            f"session {session['id']} exists with other settings ({', '.join(different)}); leave them out to go on"
        )
    if config.receiver and file_rate and file_rate != config.receiver.sample_rate:
        raise ValueError(
            f"session {session['id']} is set up for {config.receiver.sample_rate:.10g} samples a second, "
            f"and this source has {file_rate:.10g}"
        )
    return config
