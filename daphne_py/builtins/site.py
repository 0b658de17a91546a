"""A builtin's view of the world: the place that calls it, and the way to its executor."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TextIO, TypeVar, overload

from daphne_kernels.backend import Backend
from daphne_kernels.reference.aggregate import smallest
from daphne_kernels.reference.convert import convert
from daphne_kernels.reference.elementwise import identity
from daphne_kernels.reference.reorganize import item
from daphne_kernels.registry import Operation, Savings
from daphne_py.diagnostics import DaphneError, Span, warning
from daphne_py.values.compute import SMALL_CELLS, compute
from daphne_py.values.dims import dims_of
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.storage.base import Spec
from daphne_py.values.storage.dense import Dense
from daphne_py.values.types import Scalar, ValueType

Result = TypeVar("Result")
MatrixSpec = tuple[Shape, ValueType]

INTEGER_POWER = (
    "integer-power",
    "an integer to a negative power is an integer, so its fraction is cut off",
    "make the base a float, as in `10.0 ^ -3` or `as.f64(X) ^ -1`",
)


class Executor:
    """Handles every operation of a script. This one computes it now; others infer or record."""

    computes = True  # only then may a fast path do an operation without `apply`
    is_dry_run = False  # if so, a builtin checks its arguments and touches no file

    def apply(
        self, site: "Site", operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        """The result, or a tuple of several. To keep a list of operands, copy it first."""
        return site.context.compute(site, operation, operands, specs)

    def allows_shortcut(self) -> bool:
        """Whether an operator may skip `apply` for two scalars, though `computes` is false."""
        return False

    def lacks_cells(self, value: object) -> bool:
        """Whether it is a recorded matrix, for which builtins avoid reading or listing cells."""
        return False

    def before_effect(self) -> None:
        """Called before a builtin does or reads anything beyond its arguments and results."""

    def before_loop(self, passes: int) -> None:
        """Called before a `for` loop, unless the executor computes now."""

    def warn(self, site: "Site", code: str, message: str, hint: str | None) -> None:
        site.warned = True
        site.context.warn(warning(code, message, site.span, hint))

    def watch_integer_power(self, site: "Site", base: Any, exponent: Any) -> None:
        """Warns if a negative exponent cuts off a fraction. Powers of -1 have none."""
        if site.warned:
            return
        if type(exponent) is Matrix and type(exponent.storage) is Dense:
            exponent = exponent.to_host().min(initial=0)
        elif type(exponent) is Matrix:
            exponent = site.apply(smallest, (exponent, None), (None, exponent.type))
        if type(base) is Matrix and type(base.storage) is Dense and base.size == 1:
            base = base.storage.cell(0, 0)
        if exponent < 0 and base != -1:
            site.warn(*INTEGER_POWER)


class BackwardProfile(Protocol):
    """What `grad` needs of a profiler."""

    def statements(self) -> Sequence[Span]: ...

    def backward(
        self, site: "Site", statements: Sequence[Span], work: Callable[[], None]
    ) -> None: ...


class Context:
    """What all the call sites of one interpreter share."""

    def __init__(
        self,
        stdout: TextIO | None = None,
        stderr: TextIO | None = None,
        backend: Backend | None = None,
    ) -> None:
        self._stdout, self._stderr = stdout, stderr
        self.backend = backend  # holds the numeric matrices, unless NumPy does
        self.shaped = False  # whether Python gets arrays with their dims
        self.executor = Executor()
        self.computes = True  # the executor's, at hand for the fast paths
        self.chainer: Callable[[], Executor] | None = None  # makes what computes under a tape
        # Told the name of each operation and of the kernel that computes it.
        self.on_kernel: Callable[[str, str], None] | None = None
        self.compute: Callable[..., Any] = compute  # a profiler puts its own here
        self.profile: BackwardProfile | None = None
        # Told any text before it is written, and whether it goes to stderr.
        self.on_write: Callable[[str, bool], None] | None = None
        self.on_warning: Callable[[DaphneError], None] | None = None
        # Copies of the operations that this interpreter has more kernels for.
        self.operations: dict[Operation, Operation] = {}
        self.savings: Savings = {}  # towards compiling the kernels that must repay it first
        self.views: dict[str, Frame] = {}  # what SQL queries can see
        # Called before a script calls Python code, which may write the arrays that it has lent.
        self.before_python: Callable[[], None] | None = None
        # The interpreter's ways to turn a callable into a function value, and the reverse.
        self.import_function: Callable[[Callable[..., Any]], Function] | None = None
        self.export_function: Callable[[Function], Callable[..., Any]] | None = None
        self._warnings: set[str] = set()

    def run_with(self, executor: Executor, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call `work`, while `executor` handles the operations."""
        outer, self.executor, self.computes = self.executor, executor, executor.computes
        try:
            return work(*arguments)
        finally:
            self.executor, self.computes = outer, outer.computes

    # Looked up at each use, so that redirecting `sys.stdout` works as it does for `print`.
    @property
    def stdout(self) -> TextIO:
        return self._stdout or sys.stdout

    @property
    def stderr(self) -> TextIO:
        return self._stderr or sys.stderr

    def write(self, text: str) -> None:
        if self.on_write:
            self.on_write(text, False)
        self.stdout.write(text)

    def write_aside(self, text: str) -> None:
        """Write to stderr, after all that the script has printed so far."""
        if self.on_write:
            self.on_write(text, True)
        self.stdout.flush()
        self.stderr.write(text)
        self.stderr.flush()

    def warn(self, finding: DaphneError) -> None:
        """A warning is given once, also if its script is run again or compiled.

        One about a file comes again, since the file may have changed.
        """
        if self.on_warning:
            self.on_warning(finding)
        if self.is_new(finding) or finding.code == "file-format":
            self.write_aside(f"{finding}\n")

    def is_new(self, finding: DaphneError) -> bool:
        """Whether it is the first of its kind at its place. It is not the next time."""
        span, known = finding.span, len(self._warnings)
        self._warnings.add(f"{finding.code} {span} {span.line_text if span else finding.message}")
        return len(self._warnings) > known


class Site:
    """One use of a builtin or an operator in a script. Its hint is for its own `operation`."""

    __slots__ = ("backend", "context", "hint", "operation", "registered", "span", "warned")

    def __init__(
        self, context: Context, span: Span, operation: Operation | None, hint: str | None = None
    ) -> None:
        self.context = context
        self.span = span
        self.operation = operation
        self.hint = hint
        self.warned = False
        self.backend = context.backend
        self.registered: Mapping[Operation, Operation] = context.operations

    @overload
    def apply(
        self, operation: Operation, operands: Sequence[Any], spec: MatrixSpec, /
    ) -> Matrix: ...
    @overload
    def apply(
        self, operation: Operation, operands: Sequence[Any], spec: tuple[None, ValueType], /
    ) -> Scalar: ...
    @overload
    def apply(self, operation: Operation, operands: Sequence[Any], *specs: MatrixSpec) -> Any: ...
    def apply(self, operation: Operation, operands: Sequence[Any], *specs: Spec) -> Any:
        """Has the current executor do an operation, given the shape and type of each result.

        A list of operands is handed over: a matrix that nothing else holds may become the result.
        """
        site, context = self, self.context
        if operation is not self.operation and (self.hint or context.on_kernel):
            site = Site(context, self.span, None)  # a step on the way has no hint and no report
            site.backend = self.backend
        if context.computes:
            return context.compute(site, operation, operands, specs)
        return context.executor.apply(site, operation, operands, specs)

    def cast(self, matrix: Matrix, value_type: ValueType) -> Matrix:
        if matrix.type is value_type:
            return matrix
        site, storage, backend = self, matrix.storage, self.backend
        # Cells on the host are cast there, unless the site's operation is about to move them.
        if type(storage) is Dense and not (backend and self.operation in backend.operations):
            if self.context.computes and 0 < storage.array.size < SMALL_CELLS:
                cells = convert.reference(storage.array, value_type.dtype)
                return Matrix(cells, value_type, matrix.shape)
            site = self.on_host()
        return site.apply(convert, (matrix, value_type.dtype), (matrix.shape, value_type))

    def with_dims(self, matrix: Matrix, shape: Shape) -> Matrix:
        """The same rows and columns, with the dims of `shape`."""
        if matrix.dims == dims_of(shape):
            return matrix
        return self.apply(identity, (matrix,), (shape, matrix.type))

    def item(self, value: Any) -> Any:
        """For `to_scalar`: unless the executor computes now, it must be the one to read a cell."""
        if self.context.computes or type(value) is not Matrix or value.shape != (1, 1):
            return value
        return self.apply(item, (value,), (None, value.type))

    def on_host(self) -> "Site":
        """This site for cells that are to stay where they are, as a frame's columns do."""
        if not self.backend:
            return self
        site = Site(self.context, self.span, self.operation, self.hint)
        site.backend = None
        return site

    def launch(self, operation: Operation, arrays: list[Any], out: Any) -> Any:
        """For a storage, which has found the kernels and put the arrays where they take them."""
        if vectors := operation.traits.vectors:
            arrays[vectors] = [e if e is None else e.reshape(e.size) for e in arrays[vectors]]
        report = self.report if self.context.on_kernel else None
        if len(operation.kernels) == 1 and out is None and not (self.hint or report):
            return operation.reference(*arrays)  # choosing would cost more than a small matrix does
        savings = self.context.savings
        return operation(*arrays, hint=self.hint, out=out, report=report, savings=savings)

    def report(self, kernel: str) -> None:
        if self.context.on_kernel and self.operation:
            written = self.span.text  # as a hint would name it, except for `X[...]`
            self.context.on_kernel(self.operation.name if "[" in written else written, kernel)

    def warn(self, code: str, message: str, hint: str | None = None) -> None:
        """Report once for this site, however often it runs."""
        if not self.warned:
            self.context.executor.warn(self, code, message, hint)
