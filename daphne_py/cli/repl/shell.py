"""Runs the REPL's entries, and shows their values and errors."""

import shlex
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from daphne_py.cli.main import BEFORE_START, WHILE_RUNNING
from daphne_py.cli.options import script_arguments
from daphne_py.cli.repl import help
from daphne_py.cli.repl.echo import DEFAULT_WIDTH, echo
from daphne_py.cli.repl.input import COMMAND, Entry, statements_in
from daphne_py.diagnostics import DaphneError, Source, spelling_hint
from daphne_py.interpreter import Interpreter

# What people type out of habit, and the command that does it here.
_HABITS = {"quit": "quit", "exit": "quit", "help": "help"}


class Shell:
    def __init__(self, new_interpreter: Callable[[], Interpreter]) -> None:
        self._new_interpreter = new_interpreter
        self.interpreter = new_interpreter()
        self.has_quit = False

    def execute(self, entry: Entry, name: str) -> int:
        """Gives an exit status. `name` is what errors call the input."""
        try:
            self._execute(entry, name)
        except DaphneError as error:
            if error.code == "unknown-name" and error.span and error.span.text in _HABITS:
                error.hint = f"did you mean the command `:{_HABITS[error.span.text]}`?"
            tell(str(error))
            return WHILE_RUNNING if error.at_run_time else BEFORE_START
        sys.stdout.flush()
        return 0

    def _execute(self, entry: Entry, name: str) -> None:
        content = (statements_in(entry.text) or entry.text).encode(errors="surrogateescape")
        source = Source.decode(content, name, first_line=entry.line)
        if command := COMMAND.match(entry.text):
            self._command(command[1], entry.text[command.end() :].strip(), source)
        else:
            self._enter(source)

    def _enter(self, source: Source, timed: bool = False) -> None:
        start = time.perf_counter()
        values = self.interpreter.enter(source)
        seconds = time.perf_counter() - start
        for value in values:
            print(echo(value, _width()))
        if timed:
            tell(f"time: {seconds:.2f} s" if seconds >= 1 else f"time: {seconds * 1e3:.3g} ms")

    def _command(self, name: str, argument: str, source: Source) -> None:
        if name not in help.COMMANDS:
            hint = spelling_hint(name, help.COMMANDS) or "`:help` lists the commands"
            raise DaphneError("command", f"unknown command `:{name}`", hint=hint)
        takes = help.COMMANDS[name][0]
        argument = argument.removesuffix(";").rstrip()
        if (argument and not takes) or (takes[:1].isupper() and not argument):
            raise DaphneError("command", f"the form is `{f':{name} {takes}'.rstrip()}`")
        match name:
            case "help" if argument:
                print(help.description(self.interpreter, argument))
            case "help":
                print(help.overview(self.interpreter, _width()))
            case "vars":
                print(help.listing(self.interpreter))
            case "load":
                self._load(argument)
            case "time":
                self._enter(source, timed=True)
            case "reset":
                self.interpreter = self._new_interpreter()
            case "quit":
                self.has_quit = True

    def _load(self, argument: str) -> None:
        try:
            # A file's name needs no quotes when it stands alone.
            is_file = Path(argument).expanduser().is_file()
            file, *pairs = [argument] if is_file else shlex.split(argument)
            path = Path(file).expanduser()
        except (OSError, RuntimeError, ValueError) as error:
            raise DaphneError("file", f"cannot read {argument}: {error}") from None
        self.interpreter.run(Source.read(path), script_arguments(pairs, []))


def tell(message: str) -> None:
    """Write to stderr, after all that has been printed."""
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)


def _width() -> int:
    return shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else DEFAULT_WIDTH
