"""Generators of large files in each layout, for `benchmarks.layouts`."""
