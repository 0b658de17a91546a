"""The `daphpy` command."""
