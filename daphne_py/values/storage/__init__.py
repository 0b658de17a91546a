"""Where the cells of a matrix are, and how kernels get at them there."""
