"""Caches, loads and launches generated code."""
