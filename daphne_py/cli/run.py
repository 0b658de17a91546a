"""`daphpy run`."""

import gc
import json
import sys
import time
from itertools import pairwise

from daphne_py.cli.main import STARTED
from daphne_py.cli.options import Parser, interpreter_options, read_script, script_arguments
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.interpreter import Arguments, Interpreter
from daphne_py.syntax import collector

_PROFILE_ROWS = 20
_PHASES = "startup", "parsing", "compilation", "execution", "total"


def main(arguments: list[str]) -> int:
    parser = Parser("run", "Run a DaphneDSL script.")
    parser.add_argument("script", metavar="SCRIPT", help="a file, or - for standard input")
    parser.add_argument(
        "pairs", nargs="*", default=[], metavar="name=value", help="the value of $name"
    )
    parser.add_machine_options()
    parser.add_script_options()
    parser.add_argument(
        "--profile", action="store_true", help="show the slowest lines and operations on stderr"
    )
    parser.add_argument(
        "--profile-rows", type=int, metavar="N", help=f"--profile with N rows, not {_PROFILE_ROWS}"
    )
    parser.add_argument(
        "--timing", action="store_true", help="show the seconds of each phase on stderr, as JSON"
    )
    options = parser.parse_intermixed_args(arguments)
    if options.profile_rows is not None and options.profile_rows < 1:
        parser.error("--profile-rows must be 1 or more")
    rows = options.profile_rows or (_PROFILE_ROWS if options.profile else None)
    args = script_arguments(options.pairs, options.args)
    source = read_script(options.script)
    collector.promote = gc.freeze
    with interpreter_options(options) as chosen:
        interpreter = Interpreter(**chosen, profile=bool(rows), progress=True)
        times = _run(interpreter, source, args, rows)
    if options.timing:
        sys.stdout.flush()
        print(_timing(times), file=sys.stderr)
    return 0


def _timing(times: list[float]) -> str:
    """DAPHNE's report, with its six digits."""
    spans = zip(_PHASES, [*pairwise(times), (times[0], times[-1])], strict=True)
    return json.dumps(
        {f"{name}_seconds": float(f"{end - start:g}") for name, (start, end) in spans}
    )


def _run(
    interpreter: Interpreter, source: Source, args: Arguments, profile_rows: int | None
) -> list[float]:
    """Gives the times at which the phases began, and at which the last one ended."""
    started, times = True, [STARTED, time.perf_counter()]
    try:
        interpreter.run_last(source, args, lambda: times.append(time.perf_counter()))
        return [*times, time.perf_counter()]
    except DaphneError as error:
        started = error.at_run_time
        raise
    finally:
        # Also after an error or Ctrl-C: a run that takes too long is the one to profile.
        if profile_rows and started:
            sys.stdout.flush()
            sys.stderr.write(interpreter.profile_report(profile_rows))
