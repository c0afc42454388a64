"""The default backend: numba kernels for the CPU, and their SIMD intrinsics."""
