"""Compiling a function that only kernels call, without optimizing it or making machine code for it.

Numba does both for every function, together with all that the function calls, and then again for each caller. Only the
kernel at the top ever runs, and it is optimized whole. Leaving the rest out halves the time of a first start.
"""

import logging
from functools import cache
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


@cache
def _say_why_it_waits() -> None:
    logging.getLogger("steadytap").warning("Steadytap is compiling its kernels for this machine. It does so only once.")


class _NoEngine:
    def set_env(self, name: str, environment: object) -> None:
        """Setting it would make the machine code. Kernels use no Python objects, and never read it."""


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return _NoEngine() if self._finalized else self._codegen


class LinkOnly(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        _say_why_it_waits()
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
