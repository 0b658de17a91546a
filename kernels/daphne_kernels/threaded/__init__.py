"""Kernels that spread NumPy's and BLAS's own routines over our threads."""
