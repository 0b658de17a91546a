"""The `%%daph` cell magic for IPython and Jupyter."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from daphne_py.cli.repl.echo import echo
from daphne_py.diagnostics import DaphneError, Source, spelling_hint
from daphne_py.interpreter import Interpreter


class CellError(Exception):
    """Fails a cell. Its cause is the `DaphneError`."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return str(self).splitlines()


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__("%%daph", add_help=False)
        self.add_argument("-i", "--input", action="append", default=[])
        self.add_argument("-o", "--output", action="append", default=[])
        self.add_argument("--reset", action="store_true")

    def error(self, message: str) -> NoReturn:
        raise DaphneError("option", message, hint="the form is `%%daph -i A,B -o C,D [--reset]`")


@magics_class
class DaphneMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._namespace: dict[str, Any] = shell.user_ns
        self._interpreter: Interpreter | None = None
        self._cell_count = 0

    @no_var_expand
    @cell_magic
    def daph(self, line: str, cell: str) -> None:
        """Run a cell of DaphneDSL. Its variables and functions stay for later cells.

        -i A,B   take these variables from Python first
        -o C,D   give these variables to Python afterwards
        --reset  first forget what earlier cells defined
        """
        try:
            options = _Options().parse_args(line.replace(", ", ",").split())
            if options.reset or self._interpreter is None:
                self._interpreter = Interpreter()
            self._run(self._interpreter, cell, _names(options.input), _names(options.output))
        except DaphneError as error:
            raise CellError(error) from error

    def _run(
        self, interpreter: Interpreter, cell: str, inputs: list[str], outputs: list[str]
    ) -> None:
        interpreter.update(_picked(inputs, self._namespace, "Python"))
        self._cell_count += 1
        # The line of `%%daph` counts, so that errors agree with the editor's line numbers.
        for value in interpreter.enter(Source("\n" + cell, f"<daph cell {self._cell_count}>")):
            print(echo(value))
        self._namespace.update(_picked(outputs, interpreter, "DaphneDSL"))


def _names(comma_lists: list[str]) -> list[str]:
    return [name for listed in comma_lists for name in listed.split(",") if name]


def _picked(names: list[str], variables: Mapping[str, Any], language: str) -> dict[str, Any]:
    for name in names:
        if name not in variables:
            message = f"there is no {language} variable `{name}`"
            raise DaphneError("unknown-name", message, hint=spelling_hint(name, variables))
    return {name: variables[name] for name in names}
