"""Logs, as JSON lines, and Prometheus metrics."""

import logging
import sys

import structlog
from prometheus_client import Counter, Gauge, Histogram

log: structlog.stdlib.BoundLogger = structlog.stdlib.get_logger("steadytap")

SAMPLES = Counter("steadytap_samples", "Samples taken in")
LOST_SAMPLES = Counter("steadytap_lost_samples", "Samples that clients declared lost")
MESSAGE_SECONDS = Histogram(
    "steadytap_message_seconds", "Time to filter one message", buckets=(1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.1, 1)
)
EVENTS = Counter("steadytap_events", "Events of the filters", ["type"])
REFUSALS = Counter("steadytap_refusals", "Refused requests and messages", ["status"])
CHECKPOINTS = Counter("steadytap_checkpoints", "Checkpoints of sessions", ["result"])
JOBS = Counter("steadytap_jobs", "Jobs", ["result"])
RUNNING_JOBS = Gauge("steadytap_running_jobs", "Jobs under way")
LOADED_SESSIONS = Gauge("steadytap_loaded_sessions", "Sessions in memory")
CONNECTIONS = Gauge("steadytap_connections", "Open WebSockets")
MEMORY = Gauge("steadytap_memory_bytes", "What counts against max_memory_bytes")
WAITING = Gauge("steadytap_waiting_streams", "Streams whose next message waits for memory")
EVICTIONS = Counter("steadytap_evictions", "Clients that were disconnected to free memory")

# A series that first appears at 1 shows no increase, so an alert on it would miss the first failure.
for _counter, _labels in (
    (EVENTS, ("lock", "unlock", "preamble", "sync", "gap", "rescale", "diverged")),
    (REFUSALS, (400, 401, 403, 404, 405, 408, 409, 413, 415, 422, 429, 500, 503, 504, 507)),
    (CHECKPOINTS, ("saved", "failed")),
    (JOBS, ("done", "refused", "stopped")),
):
    for _label in _labels:
        _counter.labels(_label)


def count_message(samples: int, seconds: float) -> None:
    SAMPLES.inc(samples)
    MESSAGE_SECONDS.observe(seconds)


def configure_logging(level: str) -> None:
    """Send our records and uvicorn's through one JSON formatter."""
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    formatter = structlog.stdlib.ProcessorFormatter(structlog.processors.JSONRenderer(), foreign_pre_chain=stamps)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("steadytap").setLevel(level.upper())
