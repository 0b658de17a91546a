"""Benchmarks. Each module's `main` prints a Markdown table."""
