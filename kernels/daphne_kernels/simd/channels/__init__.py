"""Per-channel sums and scalings, as in batch normalization."""
