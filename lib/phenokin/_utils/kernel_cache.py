"""Compiling kernels with a disk cache whose absence or corruption costs only compile time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

jit: Any = njit  # numba's type stubs lack the options that skip unused wrappers.


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], dependency_digest: str) -> None:
        super().__init__(function)
        self._dependency_digest = dependency_digest

    def _index_key(self, sig: Any, codegen: Any) -> tuple:
        return (*super()._index_key(sig, codegen), self._dependency_digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a corrupt file can raise any type.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk, or a quota.
            super().save_overload(sig, data)


def compile_cached(function: Callable[..., Any], dependency_digest: str = "") -> Any:
    """Compile like ``njit(cache=True)``, except that a missing or corrupt cache is not an error.

    numba checks only the file that defines `function`. A change of `dependency_digest`, a hash of
    any other source that it inlines, invalidates the cache too.
    """
    dispatcher = jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # numba found no writable cache directory.
        dispatcher._cache = _KernelCache(function, dependency_digest)
    return dispatcher
