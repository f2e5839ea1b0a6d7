"""One thread for the linear algebra of acquisition and identification.

Their matrices are small, so more threads mostly wait for each other, and on a busy machine for many times the
work. They would also split sums differently from machine to machine, and a stream must give the same bits
wherever it is resumed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)
# The limit belongs to the whole process, so it lasts from the first user's entry to the last one's exit.
_limit, _lock, _users = ExitStack(), Lock(), 0


@contextmanager
def single_threaded() -> Iterator[None]:
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
