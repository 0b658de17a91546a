"""NumPy kernels: always present, plainly right, and the oracle for the faster ones."""
