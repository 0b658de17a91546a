"""Matrices and frames in files."""
