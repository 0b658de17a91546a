"""Winograd's convolution as replay runs it: with channels last, and with sizes as arguments."""
