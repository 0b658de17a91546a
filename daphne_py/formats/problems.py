"""Errors about files. A reader says what is wrong, and `naming` adds which file it is."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from daphne_kernels.errors import KernelError, Refusal
from daphne_py.diagnostics import DaphneError

# Takes a message and a hint.
Warn: TypeAlias = Callable[[str, str], None]


def malformed(problem: str, hint: str | None = None) -> DaphneError:
    return DaphneError("file-format", problem, hint=hint)


def unfit(problem: str, hint: str | None = None) -> DaphneError:
    """The format cannot hold the value."""
    return DaphneError("unsupported-value", problem, hint=hint)


def option(name: str, value: str) -> str:
    """An option as a script writes it."""
    return f'{{"{name}": ["{value}"]}}'


ENCODING_HINT = (
    f"for a CSV file, name its encoding, as in {option('encoding', 'cp1252')} "
    f"or {option('encoding', 'utf-16')}"
)


def quoted(text: str) -> str:
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:40])
    return f"`{shown}{'...' * (len(text) > 40)}`"


@contextlib.contextmanager
def on_worker(path: Path) -> Iterator[None]:
    """Around a Dask worker's use of a file or folder, which its machine may not have."""
    try:
        yield
    except OSError as error:
        problem = f"a Dask worker cannot use {path}: {error.strerror or error}"
        raise KernelError("file", problem) from None


@contextlib.contextmanager
def naming(verb: str, filename: str) -> Iterator[None]:
    """Whatever goes wrong inside becomes one error that starts "cannot read data.csv"."""
    start = f"cannot {verb} {filename or 'a file without a name'}"
    try:
        yield
    except DaphneError as error:
        raise DaphneError(error.code, f"{start}: {error.message}", hint=error.hint) from None
    except Refusal:
        raise  # it is about the builtin, whose name starts its sentence
    except KernelError as error:
        raise DaphneError(error.code, f"{start}: {error}") from None
    except UnicodeEncodeError:
        raise DaphneError("encoding", f"{start}: a string has no UTF-8 form") from None
    except UnicodeError as error:
        problem = "it is not UTF-8 text"
        if getattr(error, "encoding", None) != "utf-8":
            problem = f"it is not in that encoding: {getattr(error, 'reason', error)}"
        raise DaphneError("encoding", f"{start}: {problem}", hint=ENCODING_HINT) from None
    except (OSError, EOFError, zlib.error) as error:
        raise DaphneError("file", f"{start}: {getattr(error, 'strerror', '') or error}") from None
