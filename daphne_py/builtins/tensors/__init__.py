"""What works on a matrix's dims. Most of it is composed of operations on rows and columns."""
