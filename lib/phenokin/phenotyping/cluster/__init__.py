"""Fitting on shards of patients that stay on the workers of a Dask cluster."""
