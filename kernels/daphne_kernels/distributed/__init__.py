"""Matrices split by rows over the workers of a Dask cluster."""
