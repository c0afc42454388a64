"""The compile options of the Poisson kernels."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from phenokin._utils.kernel_cache import compile_cached, jit

# Kernels inline simd.py, and numba checks only the file that defines the kernel.
_SIMD_SOURCE_DIGEST = hashlib.sha256(Path(__file__).with_name("simd.py").read_bytes()).hexdigest()

compile_inline = jit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function`, with a disk cache that a change to simd.py invalidates."""
    return compile_cached(function, _SIMD_SOURCE_DIGEST)
