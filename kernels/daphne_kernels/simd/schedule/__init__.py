"""Launches that are listed once, for operands of known layout, and then run without Python."""
