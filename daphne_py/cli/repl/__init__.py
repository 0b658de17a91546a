"""The interactive prompt."""

from daphne_py.cli.repl.command import main

__all__ = ["main"]
