"""Weighted sums along one axis of a batch, as in upsampling and its gradient."""
