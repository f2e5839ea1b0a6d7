"""What a filter costs in time and memory, and the threads that run its longer messages."""

from concurrent.futures import ThreadPoolExecutor

from steadytap import FilterConfig
from steadytap_service.storage.checkpoint import Checkpoint

# Work up to this long runs on the event loop: a thread would cost more than it takes.
INLINE_SECONDS = 0.002
# Apart from the store's threads, so that busy streams cannot hold up a lease, nor a slow store the streams.
# There are more than cores, so that a short message shares a core instead of waiting behind long ones.
FILTER_THREADS = ThreadPoolExecutor(64, thread_name_prefix="filter")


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
