"""The matrix product, which also serves convolutions whose windows it reads in place."""
