"""Layers with one filter for each plane."""
