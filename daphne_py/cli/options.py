"""Command-line options that several commands share, DAPHNE's own spellings among them."""

import argparse
import contextlib
import json
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from daphne_kernels.errors import KernelError
from daphne_py.backends import require_dask
from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.interpreter import require_threads
from daphne_py.resolve.arguments import ArgumentText
from daphne_py.resolve.imports import ImportPaths

# These tune DAPHNE's scheduler and storage, and change nothing here.
_IGNORED_SWITCHES = (
    "--vec",
    "--vec-restricted",
    "--pre-partition",
    "--pin-workers",
    "--pin-threads",
    "--hyperthreading",
    "--debug-mt",
    "--select-matrix-repr",
    "--select-matrix-representations",
)
_IGNORED_CHOICES = {
    "--partitioning": "STATIC SS GSS TSS FAC2 TFSS FISS VISS PLS MSTATIC MFSC PSS AUTO",
    "--queue_layout": "CENTRALIZED PERGROUP PERCPU",
    "--victim_selection": "SEQ SEQPRI RANDOM RANDOMPRI",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"daphpy {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise DaphneError("option", message, hint=f"see `{self.prog} --help`")

    def add_script_options(self) -> None:
        self.add_argument("--config", metavar="FILE", help="a DAPHNE JSON file with import paths")
        self.add_argument(
            "--args", action="append", default=[], metavar="a=1,b=2", help="script arguments"
        )

    def add_machine_options(self) -> None:
        self.add_argument("--device", metavar="cpu|cuda", help="default: $DAPHPY_DEVICE, or cpu")
        self.add_argument(
            "--cuda", dest="device", action="store_const", const="cuda", help="--device cuda"
        )
        self.add_argument(
            "--threads",
            "--num-threads",
            type=int,
            metavar="N",
            help="default, or 0: one for each core",
        )
        self.add_argument(
            "--dask", metavar="local|ADDRESS", help="split large matrices over Dask workers"
        )
        self.add_argument(
            "--no-jit",
            dest="jit",
            action="store_false",
            help="fuse, compile and replay no script code",
        )
        self.add_argument(*_IGNORED_SWITCHES, action="store_true", help=argparse.SUPPRESS)
        self.add_argument("--grain-size", type=int, help=argparse.SUPPRESS)
        self.add_argument("--phy-batch-size", type=int, help=argparse.SUPPRESS)
        for flag, choices in _IGNORED_CHOICES.items():
            self.add_argument(flag, choices=choices.split(), help=argparse.SUPPRESS)
            # DAPHNE's manual writes --GSS for --partitioning=GSS.
            switches = [f"--{choice}" for choice in choices.split()]
            self.add_argument(*switches, action="store_true", help=argparse.SUPPRESS)
        self.epilog = "DAPHNE's scheduling options, such as --vec, are accepted and change nothing."


@contextlib.contextmanager
def interpreter_options(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The keywords of `Interpreter`. Any Dask workers last until the block ends."""
    threads = options.threads or None  # as in DAPHNE, 0 asks for the default
    chosen = {
        "device": options.device,
        "threads": threads,
        "import_paths": import_paths(options.config),
        "jit": options.jit,
    }
    if options.dask is None:
        yield chosen
        return
    require_dask()
    require_threads(threads)
    from daphne_kernels.distributed.connection import connected

    # Ctrl-C can catch Dask between making a coroutine and starting it.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    try:
        with connected(options.dask, threads) as client:
            yield chosen | {"dask": client}
    except KernelError as error:
        raise DaphneError(error.code, str(error)) from None


def read_script(name: str) -> Source:
    return (
        Source.decode(sys.stdin.buffer.read(), "<stdin>")
        if name == "-"
        else Source.read(Path(name))
    )


def script_arguments(pairs: list[str], comma_lists: list[str]) -> dict[str, ArgumentText]:
    # A comma inside a quoted string separates nothing.
    listed = [
        pair for text in comma_lists for pair in re.findall(r'(?:"(?:\\.|[^"\\])*"|[^,])+', text)
    ]
    arguments = {}
    for pair in [*listed, *pairs]:
        name, equals, text = pair.partition("=")
        if not (equals and name):
            raise DaphneError("script-argument", f"a script argument is `name=value`, not `{pair}`")
        if name in arguments:
            raise DaphneError("script-argument", f"the argument `{name}` is given twice")
        arguments[name] = ArgumentText(text)
    return arguments


def import_paths(config_file: str | None) -> ImportPaths:
    """The one setting of a DAPHNE configuration that means something here."""
    if config_file is None:
        return {}
    if not Path(config_file).exists():
        # DAPHNE runs on without it, and commands written for DAPHNE may count on that.
        print(f"warning[config]: {config_file} does not exist", file=sys.stderr)
        return {}
    source = Source.read(Path(config_file))
    try:
        settings = json.loads(source.text)
    except json.JSONDecodeError as error:
        span = Span(source, error.pos, error.pos + 1)
        raise DaphneError("config", f"this is not JSON: {error.msg}", span) from None
    except (RecursionError, ValueError) as error:
        raise DaphneError("config", f"cannot read {config_file}: {error}") from None
    paths = settings.get("daphnedsl_import_paths") or {} if isinstance(settings, dict) else None
    if not isinstance(paths, dict) or not all(
        isinstance(folders, list) and all(isinstance(folder, str) for folder in folders)
        for folders in paths.values()
    ):
        raise DaphneError(
            "config",
            f"{config_file} is not a DAPHNE configuration",
            hint='the form is {"daphnedsl_import_paths": {"default_dirs": ["a/folder"]}}',
        )
    return paths
