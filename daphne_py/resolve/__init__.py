"""Binds names to slots and calls to signatures, and finds errors before anything runs."""
