"""From the options of `steadytap stream` to a filter's configuration."""

from pathlib import Path
from typing import Any, get_args

import orjson

from steadytap.config import MAX_TRAINING, Constellation, FilterConfig, ReceiverConfig
from steadytap.recordings import open_recording
from steadytap_client.commands.options import given


def _read_config(text: str) -> dict[str, Any]:
    try:
        settings = orjson.loads(text if text.lstrip().startswith("{") else Path(text).read_text(encoding="utf-8-sig"))
    except orjson.JSONDecodeError as error:
        raise ValueError(f"--config is not valid JSON: {error}") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("receiver") or {}, dict):
        raise ValueError("--config must be a JSON object of settings")
    return settings


def given_settings(config: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """`--config`, with the single options on top. A sample rate alone does not make a receiver."""
    settings = (_read_config(config) if config else {}) | given(FilterConfig, options)
    receiver = given(ReceiverConfig, options)
    if "training" in receiver:
        receiver["training"] = open_recording(receiver["training"]).read(MAX_TRAINING)[:, 0]
    if (name := receiver.get("constellation")) and name not in get_args(Constellation):
        known = name.lower().replace("-", "").replace("/", "").replace("pi4", "pi4-")
        receiver["constellation"] = open_recording(name).read(1024)[:, 0] if Path(name).is_file() else known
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
