"""What the list of sessions shows. The store keeps a copy, so that listing loads no filter."""

import time
from typing import Any

import orjson

from steadytap import Filter
from steadytap.protocol.json_arrays import to_json
from steadytap_service.models import SessionSummary


def describe(adaptive: Filter) -> dict[str, Any]:
    config = adaptive.config
    return {
        "algorithm": config.algorithm,
        "receiver": config.receiver is not None,
        "status": adaptive.status,
        "samples": adaptive.samples,
        "outputs": adaptive.outputs,
        "metrics": adaptive.metrics,
    }


def encode_summary(summary: dict[str, Any]) -> bytes:
    return to_json(summary | {"saved": time.time()})


def saved_at(data: bytes) -> float | None:
    """When this copy was stored, unless it is damaged."""
    try:
        return float(orjson.loads(data)["saved"])
    except (ValueError, TypeError, KeyError):
        return None


def stored_summary(data: bytes, labels: dict[str, Any], fresh_seconds: float) -> SessionSummary:
    """Only a copy younger than `fresh_seconds` is believed to be streaming, on another replica."""
    try:
        summary = orjson.loads(data)
        stale = {} if abs(time.time() - summary["saved"]) < fresh_seconds else {"streaming": False, "rate": 0.0}
        return SessionSummary.model_validate(summary | stale | labels | {"last_used": summary["saved"]})
    except (ValueError, TypeError, KeyError):
        return SessionSummary(id=str(labels["id"]), name="", created=0.0, status="damaged")
