"""Code systems, code normalization, drug classes and built-in code sets."""
