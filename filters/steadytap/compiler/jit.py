"""Compiler settings, in one place.

No fast-math flag is set. The order of every sum is then fixed by the source, which is what makes the output
independent of chunking, and tests for NaN keep working. Speed comes from the explicit vectors of `simd`.
"""

from collections.abc import Callable
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

from steadytap.compiler.cache import enable_cache
from steadytap.compiler.linking import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Kernels allocate nothing, so they run without numba's reference counting, which costs more than a short
# filter's arithmetic.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}
_PIECE = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": LinkOnly}


@cache
def _digest_sources(with_receiver: bool) -> str:
    package = Path(__file__).parents[1]
    patterns = ("**/kernels/*.py", "compiler/*.py", "config/*.py", "output.py")
    paths = sorted(path for pattern in patterns for path in package.glob(pattern))
    if with_receiver:
        # A receiver's stage keeps its kernels beside its state.
        paths += sorted(path for path in package.glob("receiver/**/*.py") if b"compiler.jit" in path.read_bytes())
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def inline(function: Function) -> Function:
    """A piece of a sample loop, compiled into its callers."""
    return cast(Function, numba.njit(forceinline=True, **_PIECE)(function))


def view(function: Function) -> Function:
    """A function that returns part of an array or takes other functions, so that numba must paste its text in."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """A compiled function that only other compiled functions call."""
    return cast(Function, numba.njit(**_PIECE)(function))


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A compiled function that Python calls, compiled on first use and cached on disk if there is a safe place.

    It is compiled once, for the types of its first arguments, and later calls go straight to the machine
    code: numba's search for a matching signature takes longer than a short message. So callers must always
    pass the same types. A one-dimensional array may have any strides; others must be C-contiguous.
    """
    # Numba looks only at a function's own file to see whether its cache is stale, and would keep running an
    # edited or upgraded callee. The cache's file name comes from this one.
    function.__qualname__ += f"_{_digest_sources(function.__module__.startswith('steadytap.receiver'))}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    compiled: Callable[..., Result] | None = None

    @wraps(function)
    def call(*arguments: Any) -> Result:
        nonlocal compiled
        if compiled is None:
            declared = function.__annotations__.values()
            signature = tuple(map(_widest_type, arguments, declared))
            enable_cache(dispatcher)
            try:
                compiled = dispatcher.compile(signature)
            except OSError:  # The disk is full. The kernel is compiled by now, and only was not saved.
                compiled = dispatcher.compile(signature)
        return compiled(*arguments)

    return cast(Callable[Arguments, Result], call)


def _widest_type(value: object, declared: object) -> Any:
    found = numba.float64 if declared is float else numba.typeof(value)
    if not isinstance(found, numba.types.Array):
        return found
    return found.copy(layout="A" if found.ndim == 1 else "C", readonly=False)
