"""What a filter costs in time and memory."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from steadytap import FilterConfig
from steadytap_service.storage.checkpoint import Checkpoint

# Copying or converting more than this would hold up the event loop for over a millisecond or so.
INLINE_BYTES = 1 << 20

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def sized_work(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Do work on this many bytes: at once if they are few, else in a thread."""
    return work(*arguments) if size <= INLINE_BYTES else await asyncio.to_thread(work, *arguments)


def seconds_per_sample(config: FilterConfig) -> float:
    """A generous estimate, from the size of the model."""
    weights = config.weight_count
    per_output = 50 + weights + (weights**2 if config.update == "recursive" else 0)
    if not (receiver := config.receiver):
        return 1e-9 * per_output
    # Points of a user's own are compared one by one, under several turns.
    slicing = 150 if isinstance(receiver.constellation, str) else 12 * len(receiver.constellation)
    return 1e-9 * (10 + (per_output + slicing) / receiver.samples_per_symbol)


def memory_bytes(config: FilterConfig, checkpoint: Checkpoint) -> int:
    """About what a filter, its work buffers and its checkpoints take."""
    return 4 * len(checkpoint.data) + 8 * (256 * config.weight_count // config.taps) + 16384
