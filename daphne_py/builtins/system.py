"""Printing, time and stopping"""

import time

from daphne_py.builtins.declaration import builtin
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values import printing
from daphne_py.values.value import Value


@builtin("print", pure=False)
def print_value(site: Site, arg: Value, newline: bool = True, err: bool = False) -> None:
    """Writes `arg` to stdout, or to stderr if `err` is true. Floats get 6 significant digits.

    `newline` matters for scalars only.
    """
    write = site.context.write_aside if err else site.context.write
    for line in printing.lines(arg, newline):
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
