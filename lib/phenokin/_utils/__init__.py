"""Utilities that every package may import: argument validation and atomic writes."""
