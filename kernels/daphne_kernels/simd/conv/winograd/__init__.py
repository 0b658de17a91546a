"""Winograd's convolution and data gradient."""
