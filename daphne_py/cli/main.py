"""The entry point: picks the command, and turns every way of ending into an exit status."""

# Only modules that Python has loaded anyway: a Ctrl-C during an import here would be a traceback.
import _thread
import io
import os
import sys
import time

import daphne_py

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

STARTED = time.perf_counter()  # for --timing
BEFORE_START, WHILE_RUNNING, INTERRUPTED, PIPE_CLOSED = 1, 3, 130, 141
_BY_SIGNAL = 128  # plus a signal's number is the status that it gives

# Each is a module of this package with a `main(arguments) -> int`, imported when it is asked for.
COMMANDS = {
    "run": "run a script",
    "repl": "type statements and see their values (the default)",
    "check": "find errors in scripts without running them",
    "lsp": "serve an editor as its language server",
    "import": "turn an ONNX model into a script",
    "info": "show versions, the vector unit, threads and folders",
}
_USAGE = "usage: daphpy COMMAND [--help] ...\n       daphpy --version\n\n" + "".join(
    f"  {name:<7}{summary}\n" for name, summary in COMMANDS.items()
)


def command() -> "NoReturn":
    sys.unraisablehook = _repeat_lost_signal
    try:
        _load_interpreter()
        status = main()
        _exit_on_interrupt()
    except KeyboardInterrupt:
        status = INTERRUPTED
    long_calls = sys.modules.get("daphne_kernels.system.interruptible")
    if long_calls and long_calls.still_running():
        # Nobody wants the result of an interrupted kernel, so do not wait for it.
        try:
            sys.stdout.flush()
        finally:
            os._exit(status)
    sys.exit(status)


def _exit_on_interrupt() -> bool:
    """For times when nothing needs cleaning up. False if Ctrl-C is being ignored."""
    import signal

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_default:
        signal.signal(signal.SIGINT, lambda number, frame: os._exit(INTERRUPTED))
    return is_default


def _load_interpreter() -> None:
    """NumPy turns a KeyboardInterrupt during its import into an ImportError."""
    import gc
    import signal

    if sys.argv[1:2] not in (["--version"], ["-h"], ["--help"]) and _exit_on_interrupt():
        # Modules last as long as the process, so the cycle collector need never scan them.
        gc.disable()
        import daphne_py.interpreter  # noqa: F401

        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what a signal's handler raises in a finalizer, and the script would go on."""
    status = lost.exc_value.code if isinstance(lost.exc_value, SystemExit) else None
    if lost.exc_type is KeyboardInterrupt:
        status = INTERRUPTED
    if not isinstance(status, int) or status <= _BY_SIGNAL:
        sys.__unraisablehook__(lost)
        return

    def repeat() -> None:
        time.sleep(0.01)  # or it would be raised in this hook, and lost again
        _thread.interrupt_main(status - _BY_SIGNAL)  # type: ignore[arg-type]

    _thread.start_new_thread(repeat, ())  # `threading` takes locks, which a finalizer must not


def main(argv: list[str] | None = None) -> int:
    if sys.stdout is None:
        print("error[file]: cannot write the output: stdout is closed", file=sys.stderr)
        return BEFORE_START
    # Scripts are UTF-8, so their output is too, whatever the locale.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        print(f"error[file]: cannot write the output: {error.strerror}", file=sys.stderr)
        return WHILE_RUNNING
    return status


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["repl"]
    if name == "--version":
        print("daphpy", daphne_py.__version__)
        return 0
    if name in ("-h", "--help"):
        print(_USAGE, end="")
        return 0
    if name.startswith("-"):  # `daphpy --threads 2` is the REPL too
        name, rest = "repl", arguments
    if name not in COMMANDS:
        hint = f"; to run a script: daphpy run {name}" if "." in name else ""
        print(f"daphpy: unknown command `{name}`{hint}\n\n{_USAGE}", end="", file=sys.stderr)
        return BEFORE_START
    import importlib

    from daphne_py.diagnostics import DaphneError

    module = "importing" if name == "import" else name  # `import` is a keyword
    try:
        status: int = importlib.import_module(f"daphne_py.cli.{module}").main(rest)
    except DaphneError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr)
        return WHILE_RUNNING if error.at_run_time else BEFORE_START
    return status
