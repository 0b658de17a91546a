"""Weights and pictures."""
