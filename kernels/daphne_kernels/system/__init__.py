"""Threads, BLAS, memory and the disk cache: what kernels share with the whole process."""
