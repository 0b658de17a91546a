"""`daphpy lsp`: the language server."""

from daphne_py.cli.lsp.command import main

__all__ = ["main"]
