"""Starts the server on standard input and output."""

import gc
import importlib.util
import os
import sys

from daphne_py.builtins import BUILTINS
from daphne_py.cli.options import Parser, import_paths, script_arguments
from daphne_py.diagnostics import DaphneError
from daphne_py.resolve.expressions import Externals


def main(arguments: list[str]) -> int:
    parser = Parser("lsp", "Serve an editor over standard input and output.")
    parser.add_script_options()
    parser.add_argument("--stdio", action="store_true", help="accepted, as some editors add it")
    options = parser.parse_args(arguments)
    args, paths = script_arguments([], options.args), import_paths(options.config)
    if importlib.util.find_spec("pygls") is None:
        hint = "pip install 'daphpy[lsp]'"
        raise DaphneError("option", "the language server needs pygls", hint=hint)
    from daphne_py.cli.lsp.server import Server

    server = Server(Externals(BUILTINS, args, paths, {}, may_lack_arguments=True))
    # The protocol gets a descriptor of its own, so that nothing that prints can damage it.
    protocol = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # An analysis makes many objects, and the cycle collector would take a third of its time.
    gc.freeze()
    gc.set_threshold(200_000)
    try:
        server.start_io(sys.stdin.buffer, protocol)
    finally:
        server.documents.close_all()
    return 0 if server.was_shut_down else 1
