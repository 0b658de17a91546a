"""Trees of cell-wise operations as one loop."""
