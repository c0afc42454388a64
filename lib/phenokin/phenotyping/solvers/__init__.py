"""Solvers for the Poisson CP decomposition."""
