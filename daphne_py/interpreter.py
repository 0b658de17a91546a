"""The Python API. The command line and the REPL go through it too."""

import functools
import os
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from daphne_kernels.backend import Backend
from daphne_py import interop
from daphne_py.backends import backend_of, with_kernels_of
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.operators import BINARY
from daphne_py.builtins.site import Context
from daphne_py.callables import PythonValue, ScriptCallable
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.extensions import PythonFunction, python_kernel
from daphne_py.resolve.arguments import ArgumentText
from daphne_py.resolve.expressions import Externals, binary_operation
from daphne_py.resolve.imports import ImportPaths
from daphne_py.resolve.program import Functions
from daphne_py.results import Results
from daphne_py.runtime.functions import CallStack
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.process import script_settings
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import Progress
from daphne_py.runtime.session import Session
from daphne_py.syntax import nodes
from daphne_py.syntax.parser import is_name, parse, parse_expression
from daphne_py.values.casts import to_scalar
from daphne_py.values.compute import moved_to
from daphne_py.values.containers import Dict
from daphne_py.values.function import Function
from daphne_py.values.types import Scalar
from daphne_py.values.value import Value

if TYPE_CHECKING:
    from daphne_py.analysis.coverage import Report

MAX_THREADS = 1024

Arguments = Mapping[str, Any]
StrPath = str | os.PathLike[str]


# Trees are immutable, so interpreters can share them and still share no state.
@functools.lru_cache(maxsize=128)
def _parsed(text: str, name: str, path: Path | None) -> tuple[nodes.Statement, ...]:
    return parse(Source(text, name, path))


@functools.lru_cache(maxsize=128)
def _parsed_expression(text: str) -> tuple[nodes.Statement]:
    expression = parse_expression(Source(text, "<expression>"))
    return (nodes.ExpressionStatement(expression.span, expression),)


class Interpreter(MutableMapping[str, Any]):
    """Runs scripts, and keeps their top-level variables and functions from one call to the next.

    It is a mapping of those variables. Use one from one thread at a time.
    """

    def __init__(
        self,
        device: str | None = None,
        threads: int | None = None,
        stdout: TextIO | None = None,
        *,
        stderr: TextIO | None = None,
        import_paths: ImportPaths | None = None,
        profile: bool = False,
        progress: bool = False,
        jit: bool = True,
        dask: Any = None,
        shaped: bool = False,
    ) -> None:
        self._backend = backend = backend_of(device, dask)
        require_threads(threads)
        context = Context(stdout, stderr, backend)
        self._shaped = context.shaped = shaped
        self._profiler = Profiler(backend.synchronize if backend else None) if profile else None
        if self._profiler:
            context.on_kernel = self._profiler.note_kernel
            context.compute, context.profile = self._profiler.compute, self._profiler
            if backend:
                backend.on_transfer = self._profiler.note_transfer
        meter = _progress_meter(context) if progress and context.stderr.isatty() else None
        self._session = Session(Machine(context, CallStack(), self._profiler, meter, jit), threads)
        self._builtins = ChainMap({}, BUILTINS)
        self._operations = context.operations
        self._hintable = ChainMap(self._operations, with_kernels_of(backend) if backend else {})
        itself = weakref.proxy(self)  # a cycle would keep its matrices until the collector runs
        context.import_function = lambda function: itself._import_function(function)
        context.export_function = lambda function: itself._export_function(function)
        self._import_paths = _folder_lists(import_paths or {})

    # A mapping would compare and hash by its variables.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def run(self, source: str | Source, args: Arguments | None = None) -> None:
        """Run a script. `args` gives the values of its `$name` arguments."""
        if isinstance(source, Source):
            statements = _parsed(source.text, source.name, source.path)
        else:
            statements = _parsed(_text(source), "<script>", None)
        self._session.run(statements, self._externals(args))

    def run_file(self, path: StrPath, args: Arguments | None = None) -> None:
        self.run(Source.read(Path(path)), args)

    def eval(self, expression: str, args: Arguments | None = None) -> Any:
        """The value of one expression; a tuple if it is a call with several results."""
        statements = _parsed_expression(_text(expression))
        results = self._session.run(statements, self._externals(args))
        return interop.packed(results, self._backend, self._shaped)

    def call(self, function: str, /, *args: Any, **keywords: Any) -> Any:
        """Call a user function or a builtin. Several results come as a tuple."""
        return self._call(self._session.function(function, self._builtins), args, keywords)

    def _call(self, function: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        what = f"an argument of `{function.name}`"
        self._expire_copies()
        values = [self._borrowed(value, what) for value in (*args, *keywords.values())]
        try:
            results = self._session.call(function, values, tuple(keywords))
        finally:
            self._session.loans.settle_views()  # all that a call can leave behind
        values.clear()  # a result that is also one of the callee's variables is not shared
        return interop.packed(results, self._backend, self._shaped)

    def register(
        self, name: str, function: Callable[..., Any], gradient: Callable[..., Any] | None = None
    ) -> None:
        """Let scripts call a Python function. It returns None, a value or a tuple of values.

        `gradient` takes a gradient for each result and then the arguments, and gives theirs.
        """
        _require_name(name)
        self._session.functions.pop(name, None)
        self._session.expect_python()
        self._builtins[name] = PythonFunction(name, function, self._builtins, gradient)

    def register_kernel(
        self,
        builtin: str,
        name: str,
        kernel: Callable[..., Any],
        declines: Callable[..., str | None] | None = None,
    ) -> None:
        """Put a kernel ahead of those of a builtin or a binary operator, in this interpreter."""
        _require_name(name)
        if builtin in BUILTINS:
            shared = BUILTINS[builtin].operation
        else:
            shared = binary_operation(builtin) if builtin in ("@", *BINARY) else None
        if shared is None:
            raise DaphneError("unknown-name", f"`{builtin}` is no builtin or operator with kernels")
        if name == shared.kernels[-1].name:
            raise DaphneError("option", f"`{name}` is the kernel that takes what others decline")
        self._session.expect_python()
        operation = self._operations.get(shared, shared)
        self._operations[shared] = operation.with_kernel(python_kernel(name, kernel, declines))

    def check(self, source: str | Source, args: Arguments | None = None) -> list[DaphneError]:
        """The errors and warnings that can be found without running a script."""
        return self.check_report(source, args).findings

    def check_report(self, source: str | Source, args: Arguments | None = None) -> "Report":
        """The findings of `check`, and how much of the script it could follow."""
        from daphne_py.analysis.findings import report

        externals = self._externals(args)._replace(may_lack_arguments=True)
        source = source if isinstance(source, Source) else Source(_text(source), "<script>")
        with script_settings(None):
            return report(source, self._session.scope(), externals)

    def run_last(
        self,
        source: Source,
        args: Arguments | None = None,
        on_phase: Callable[[], None] = lambda: None,
    ) -> None:
        """For `daphpy run`: nothing reads the variables afterwards, so none keeps a spent value.

        `on_phase` is called once the script is parsed, and again once it is ready to run.
        """
        self._session.is_ending = True
        statements = _parsed(source.text, source.name, source.path)
        on_phase()
        self._session.run(statements, self._externals(args), on_phase)

    def edit_warnings(self, edit: Callable[[DaphneError], None]) -> None:
        """For DaphneLib, which points each warning at Python code before it is shown."""
        self._session.machine.context.on_warning = edit

    # For the REPL, which shows values as scripts hold them and must not copy one to do so.

    def enter(self, source: Source) -> list[Value]:
        """Run typed input, whose last `;` is optional. Gives the values of a last expression."""
        return self._session.run(parse(source, final_semicolon=False), self._externals(None))

    def peek(self, name: str) -> Value:
        self._expire_copies()
        value: Value = self._session.env[self._slot(name)]
        return value

    def user_functions(self) -> Functions:
        return self._session.signatures()

    def builtins(self) -> Mapping[str, Builtin]:
        return self._builtins

    def profile_report(self, rows: int | None = None) -> str:
        """The tables of `--profile` for all that has run so far, whole or their slowest `rows`."""
        if self._profiler is None:
            raise DaphneError("option", "this interpreter was made without `profile=True`")
        if rows is not None and (type(rows) is not int or rows < 1):
            raise DaphneError("option", f"the number of rows must be 1 or more, not {rows!r}")
        return self._profiler.report(rows)

    def _borrowed(self, value: Any, what: str) -> Value:
        return interop.from_python(value, what, self._backend, self._import_function, self._shaped)

    def _import_function(self, function: Callable[..., Any]) -> Function:
        session = self._session
        if type(function) is ScriptCallable and function.context is session.machine.context:
            return function.function
        if not session.calls_python:
            session.expect_python()
        return PythonValue(function, session.machine.context)

    def _export_function(self, function: Function) -> ScriptCallable:
        return ScriptCallable(function, self._session.machine.context, self._call)

    def _expire_copies(self) -> None:
        """The caller may have written what it lent since a backend last copied it."""
        if self._backend:
            self._backend.epoch += 1

    def _externals(self, args: Arguments | None) -> Externals:
        self._expire_copies()
        given = (args or {}).items()
        arguments = {name: _argument(name, value, self._backend) for name, value in given}
        return Externals(self._builtins, arguments, self._import_paths, self._hintable)

    def _slot(self, name: str) -> int:
        if name not in self:
            raise KeyError(name)
        self._session.restore(name)
        return self._session.slots[name]

    def __contains__(self, name: object) -> bool:
        slots = self._session.slots
        return (
            isinstance(name, str) and name in slots and self._session.env[slots[name]] is not None
        )

    def __getitem__(self, name: str) -> Any:
        return interop.copied(self._session.env[self._slot(name)], self._backend, self._shaped)

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._session.slots:
            _require_name(name)
        self._session.assign(name, self._borrowed(value, f"`{name}`"))

    def __delitem__(self, name: str) -> None:
        self._session.env[self._slot(name)] = None
        self._session.release(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._session.variables())

    def __len__(self) -> int:
        return len(self._session.variables())

    def __repr__(self) -> str:
        return f"<Interpreter with {', '.join(self) or 'no variables'}>"

    def keep(self, name: str, arrays: dict[str, Any]) -> None:
        """For `load_onnx`: a dict of the script's own matrices, as `readTensors` would give.

        Unlike borrowed arrays, they cannot change unseen. `arrays` is emptied as they are made.
        """
        entries = {}
        for key in list(arrays):
            interop.adopt(holder := [arrays.pop(key).copy()], 0, f"`{key}`", shaped=True)
            entries[key] = moved_to(self._backend, holder[0]) if self._backend else holder[0]
        self._session.assign(name, Dict(entries))

    def take(self, name: str) -> Any:
        """Remove a variable and give its value, without the copy that `it[name]` makes."""
        self._session.release(name)
        return interop.taken(self._session.env, self._slot(name), self._backend, self._shaped)


def _text(source: object) -> str:
    if not isinstance(source, str):
        hint = "`run_file` takes a path" if isinstance(source, os.PathLike) else None
        message = f"a script must be a str, not {type(source).__name__}"
        raise interop.UnsupportedValue("unsupported-value", message, hint=hint)
    return source


def _folder_lists(paths: ImportPaths) -> ImportPaths:
    if not isinstance(paths, Mapping) or any(
        isinstance(folders, str | os.PathLike) for folders in paths.values()
    ):
        raise DaphneError("option", 'the form of `import_paths` is {"default_dirs": ["a/folder"]}')
    return paths


def _require_name(name: str) -> None:
    if not (isinstance(name, str) and is_name(name)):
        raise DaphneError("syntax", f"{name!r} cannot be a name in a script")


def _progress_meter(context: Context) -> Progress:
    meter, shares_terminal = Progress(context.stderr), context.stdout.isatty()

    def on_write(text: str, to_stderr: bool) -> None:
        if to_stderr or shares_terminal:
            meter.make_way(text)

    context.on_write = on_write
    return meter


def require_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        message = f"the number of threads must be from 1 to {MAX_THREADS}, not {threads!r}"
        raise DaphneError("option", message)


def _argument(name: str, value: Any, backend: Backend | None) -> Scalar | ArgumentText:
    if isinstance(value, ArgumentText):
        return value
    what = f"the argument `${name}`"
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return to_scalar(interop.from_python(value, what, backend), what)


def run(
    source: str | Source,
    inputs: Mapping[str, Any] | None = None,
    args: Arguments | None = None,
    **options: Any,
) -> Mapping[str, Any]:
    """Run a script on `inputs` in a new `Interpreter(**options)`; give its top-level variables."""
    interpreter = Interpreter(**options)
    interpreter.update(inputs or {})
    env, slots = interpreter._session.env, interpreter._session.slots
    borrowed = {name: env[slot] for name, slot in slots.items()}
    interpreter.run(source, args)
    untouched = {name for name, value in borrowed.items() if env[slots[name]] is value}
    return Results(list(interpreter), interpreter.take, untouched)


def run_file(
    path: StrPath,
    inputs: Mapping[str, Any] | None = None,
    args: Arguments | None = None,
    **options: Any,
) -> Mapping[str, Any]:
    """As `run`, for the script in a file."""
    return run(Source.read(Path(path)), inputs, args, **options)
