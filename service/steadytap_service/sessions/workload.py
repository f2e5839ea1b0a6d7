"""What a filter costs in time and memory."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from steadytap import FilterConfig
from steadytap.adaptive.core import is_short
from steadytap_service.sessions.pictures import picture_bytes
from steadytap_service.storage.checkpoint import Checkpoint

# Copying or converting more than this would hold up the event loop for over a millisecond or so.
INLINE_BYTES = 1 << 20
# How much longer a weight is in JSON once it is no longer zero.
_LEARNT_WEIGHT_BYTES = 40

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def sized_work(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Do work on this many bytes: at once if they are few, else in a thread."""
    return work(*arguments) if size <= INLINE_BYTES else await asyncio.to_thread(work, *arguments)


def seconds_per_sample(config: FilterConfig) -> float:
    """The most that a stretch of samples takes. The automatic update is far quicker once it has settled."""
    if not (receiver := config.receiver):
        return 1e-9 * _nanoseconds(config, automatic=config.step_size is None and config.forgetting_factor is None)
    weights = config.weight_count
    per_output = 50 + weights + (weights**2 if config.update == "recursive" else 0)
    # Points of a user's own are compared one by one, under several turns.
    slicing = 150 if isinstance(receiver.constellation, str) else 12 * len(receiver.constellation)
    return 1e-9 * (10 + (per_output + slicing) / receiver.samples_per_symbol)


def slowest_seconds_per_sample(config: FilterConfig) -> float:
    """The same, however the filter is retuned."""
    if config.receiver:
        return seconds_per_sample(config)
    return 1e-9 * max(_nanoseconds(config, automatic) for automatic in (False, True))


def _nanoseconds(config: FilterConfig, automatic: bool) -> float:
    weights = config.weight_count
    searching = 600 * config.inputs if config.delay == "auto" else 0
    # A matrix over all the weights. Each element costs more as it outgrows the caches.
    matrix = weights**2 * (0.25 + weights / 128)
    if not automatic:
        return searching + 50 + weights + (max(matrix, weights**2) if config.update == "recursive" else 0)
    if is_short(config):
        return searching + 60 + matrix
    # Transforms for each feature of a sample, and products for each partition.
    return searching + 200 + 100 * weights / config.taps + weights / 32


def memory_bytes(config: FilterConfig, checkpoint: Checkpoint) -> int:
    """About what a filter, its work buffers, checkpoints and pictures take, also once it has learnt something."""
    held = 11 * config.inputs * config.max_delay if config.delay == "auto" else 0
    size = len(checkpoint.data) + _LEARNT_WEIGHT_BYTES * config.weight_count + held
    return _with_copies(size) + 8 * (256 * config.weight_count // config.taps) + 16384 + picture_bytes(config)


def delay_memory_bytes(config: FilterConfig) -> int:
    """The part of `memory_bytes` that the delay alone takes. It can be too much even to make the filter."""
    if config.delay == "auto":
        return _with_copies(8 * 3 * config.max_delay * (config.inputs + 1))
    return _with_copies(8 * max(config.delay * config.inputs, -config.delay))


def _with_copies(size: int) -> int:
    """The filter, and three checkpoints. Large ones are made in threads, many at once, each through several copies."""
    return (4 if size <= INLINE_BYTES else 10) * size
