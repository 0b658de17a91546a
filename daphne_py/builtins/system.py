"""Printing, time and stopping"""

import time
from typing import Annotated, TypeAlias

from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Kind
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values import printing
from daphne_py.values.casts import wrong_type
from daphne_py.values.taped import as_constant
from daphne_py.values.types import BOOL, OF_SCALAR
from daphne_py.values.value import Value


def _to_flag(value: Value, what: str) -> bool:
    """Anything but a bool or an integer was meant to be printed, and would never be."""
    found = OF_SCALAR.get(type(value))
    if not (found and (found is BOOL or found.is_integer)):
        hint = 'print shows one value: join scalars, as in `print("x: " + x)`, or print twice'
        raise wrong_type(what, "true or false", value, f"{hint}; as.bool() makes a flag")
    return bool(value)


Flag: TypeAlias = Annotated[bool, Kind("bool", _to_flag)]


@builtin("print", pure=False)
def print_value(site: Site, arg: Value, newline: Flag = True, err: Flag = False) -> None:
    """Writes `arg` to stdout, or to stderr if `err` is true. Floats get 6 significant digits.

    `newline` matters for scalars only. `"text" + x` gives a float 6 digits after the point, and
    [`format`](#format) any others.
    """
    write = site.context.write_aside if err else site.context.write
    for line in printing.lines(arg if site.context.computes else as_constant(arg), newline):
        write(line)


@builtin("now", pure=False)
def now(site: Site) -> int:
    """Nanoseconds since 1970. All the work written before the call has finished by then."""
    if backend := site.context.backend:
        backend.synchronize()
    return time.time_ns()


@builtin("stop", pure=False)
def stop(site: Site, message: str = "unspecified reason") -> None:
    """Ends the script with an error."""
    raise DaphneError("stop", f"system stopped: {message}")
