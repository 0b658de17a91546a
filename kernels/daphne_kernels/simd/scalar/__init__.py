"""Compiled loops over scalars and single cells."""
