"""Compute backends that run the solvers' passes over nonzero entries."""
