"""`daphpy repl`."""

import functools
import io
import sys

from daphne_py.cli.options import Parser, interpreter_options
from daphne_py.cli.repl.input import entries
from daphne_py.cli.repl.shell import Shell
from daphne_py.interpreter import Interpreter


def main(arguments: list[str]) -> int:
    parser = Parser("repl", "Type DaphneDSL statements and see their values.")
    parser.add_machine_options()
    parser.add_argument("--config", metavar="FILE", help="a DAPHNE JSON file with import paths")
    typed = sys.stdin is not None and sys.stdin.isatty()
    with interpreter_options(parser.parse_args(arguments)) as options:
        shell = Shell(functools.partial(Interpreter, **options, progress=typed))
        if not typed:
            return _run_piped(shell)
        from daphne_py.cli.repl.terminal import converse

        converse(shell)
    return 0


def _run_piped(shell: Shell) -> int:
    """Goes on after an error, and gives the status of the first."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    first_failure = 0
    for entry in entries(sys.stdin or ()):
        status = shell.execute(entry, "<stdin>")
        first_failure = first_failure or status
        if shell.has_quit:
            break
    return first_failure
