"""A builtin's view of the world: the place that calls it, and the way to its kernels."""

import sys
from collections.abc import Callable
from typing import Any, TextIO

from daphne_kernels.registry import Array, Operation
from daphne_py.diagnostics import DaphneError, Span
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.types import Scalar, ValueType


class Context:
    """What all the call sites of one interpreter share."""

    def __init__(self, stdout: TextIO | None = None, stderr: TextIO | None = None) -> None:
        self._stdout, self._stderr = stdout, stderr
        # Told the name of each operation and of the kernel that computes it.
        self.on_kernel: Callable[[str, str], None] | None = None
        # Told any text before it is written, and whether it goes to stderr.
        self.on_write: Callable[[str, bool], None] | None = None
        # Copies of the operations that this interpreter has more kernels for.
        self.operations: dict[Operation, Operation] = {}
        self.views: dict[str, Frame] = {}  # what SQL queries can see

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


class Site:
    """One use of a builtin or an operator in a script.

    A builtin checks sizes, then hands the work to one of the methods here. The shape analysis
    runs the same builtin with a site that stops short of the kernel.
    """

    __slots__ = ("context", "hint", "operation", "span", "warned")
    computes = True

    def __init__(
        self, context: Context, span: Span, operation: Operation | None, hint: str | None = None
    ) -> None:
        self.context = context
        self.span = span
        self.operation = operation
        self.hint = hint
        self.warned = False

    def run(self, *operands: object, spare: Array | None = None) -> Any:
        """The result of the site's kernel. `spare` is a buffer that it may overwrite."""
        assert self.operation is not None
        operation = self.context.operations.get(self.operation, self.operation)
        arrays = [each.cells if isinstance(each, Matrix) else each for each in operands]
        kernel = operation.choose(*arrays, hint=self.hint)
        if self.context.on_kernel:
            written = self.span.text  # as a hint would name it, except for `X[...]`
            self.context.on_kernel(operation.name if "[" in written else written, kernel.name)
        if spare is not None and kernel is operation.kernels[-1]:
            return kernel.run(*arrays, out=spare)
        return kernel.run(*arrays)

    def matrix(
        self, shape: Shape, value_type: ValueType, *operands: object, spare: Array | None = None
    ) -> Matrix:
        """The kernel's result, as a matrix whose shape and type are known beforehand."""
        if spare is None:
            require_room(shape, value_type)
        return _as_promised(self.run(*operands, spare=spare), shape, value_type)

    def view(self, shape: Shape, value_type: ValueType, *operands: object) -> Matrix:
        """As `matrix`, for a result that usually shares its operand's cells and needs no room."""
        return _as_promised(self.run(*operands), shape, value_type)

    def matrices(
        self, shapes: tuple[Shape, ...], value_type: ValueType, *operands: object
    ) -> tuple[Matrix, ...]:
        for shape in shapes:
            require_room(shape, value_type)
        results = self.run(*operands)
        return tuple(_as_promised(results[i], shape, value_type) for i, shape in enumerate(shapes))

    def scalar(self, value_type: ValueType, *operands: object) -> Scalar:
        """The kernel's result, which is a number or an array of one cell."""
        result = self.run(*operands)
        return value_type.scalar(result.item() if hasattr(result, "item") else result)

    def warn(self, code: str, message: str, hint: str | None = None) -> None:
        """Report once for this site, however often it runs."""
        if not self.warned:
            self.warned = True
            warning = DaphneError(code, message, self.span, hint)
            warning.severity = "warning"
            self.context.write_aside(f"{warning}\n")


def _as_promised(cells: Any, shape: Shape, value_type: ValueType) -> Matrix:
    """Generated code trusts shapes, and a kernel registered from outside may be wrong."""
    if (found := getattr(cells, "shape", type(cells).__name__)) != shape:
        raise DaphneError("kernel", f"the kernel gave {found} for an array of shape {shape}")
    return Matrix(cells.astype(value_type.dtype, copy=False), value_type)
