"""A builtin's view of the world: the place that calls it, and the way to its kernels."""

import copy
import sys
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np

from daphne_kernels.backend import Backend
from daphne_kernels.errors import KernelError
from daphne_kernels.reference.aggregate import smallest
from daphne_kernels.registry import Array, Operation, Savings
from daphne_py.diagnostics import DaphneError, Span, warning
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, Shape, require_room
from daphne_py.values.placement import (
    PlacedMatrix,
    operands_in,
    operands_on_host,
    placed,
    require_room_in,
    require_way_home,
)
from daphne_py.values.sparse import SparseMatrix, held, pays
from daphne_py.values.types import STR, Scalar, ValueType

INTEGER_POWER = (
    "integer-power",
    "an integer to a negative power is an integer, so its fraction is cut off",
    "make the base a float, as in `10.0 ^ -3` or `as.f64(X) ^ -1`",
)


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
        self.holds_sparse = not (backend and backend.takes_all)
        # Told the name of each operation and of the kernel that computes it.
        self.on_kernel: Callable[[str, str], None] | None = None
        # Told any text before it is written, and whether it goes to stderr.
        self.on_write: Callable[[str, bool], None] | None = None
        # Copies of the operations that this interpreter has more kernels for.
        self.operations: dict[Operation, Operation] = {}
        self.savings: Savings = {}  # towards compiling the kernels that must repay it first
        self.views: dict[str, Frame] = {}  # what SQL queries can see
        # Called before a script calls Python code, which may write the arrays that it has lent.
        self.before_python: Callable[[], None] | None = None
        self.warnings: set[str] = set()  # given in the current run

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
        """Each warning is given once in a run, also if its loop is compiled."""
        if (report := f"{finding}\n") not in self.warnings:
            self.warnings.add(report)
            self.write_aside(report)


class Site:
    """One use of a builtin or an operator in a script.

    A builtin checks sizes, then hands the work to one of the methods here. The shape analysis
    runs the same builtin with a site that stops short of the kernel.
    """

    __slots__ = ("backend", "context", "hint", "operation", "span", "warned")
    computes = True

    def __init__(
        self, context: Context, span: Span, operation: Operation | None, hint: str | None = None
    ) -> None:
        self.context = context
        self.span = span
        self.operation = operation
        self.hint = hint
        self.warned = False
        # The interpreter's backend, if it has this operation and any kernel that is hinted.
        self.backend = None
        there = context.backend and operation and context.backend.operations.get(operation)
        if there and (hint is None or any(kernel.name == hint for kernel in there.kernels)):
            self.backend = context.backend

    def on_host(self) -> "Site":
        """This site for the columns of a frame, which stay where they are."""
        if not self.backend:
            return self
        site = copy.copy(self)
        site.backend = None
        return site

    def placed(self, value: Any) -> Any:
        """The value where the site's kernels are, so that a cast before them happens there too."""
        return placed(value, self.backend) if self.backend else value

    def admitted(self, matrix: Matrix) -> Matrix:
        """A matrix from outside, made dense if the interpreter's backend knows no other kind."""
        return matrix.copy() if matrix.is_sparse and not self.context.holds_sparse else matrix

    def require_room(self, shape: Shape, value_type: ValueType) -> None:
        if self.backend and self.backend.takes_all and value_type is not STR:
            require_room_in(self.backend, shape, value_type)
        else:
            require_room(shape, value_type)

    def run(self, *operands: object, spare: Array | None = None) -> Any:
        """The result of the site's kernel on the host. It may overwrite the buffer `spare`."""
        assert self.operation is not None
        operation = self.context.operations.get(self.operation, self.operation)
        if self.context.backend:
            return self._compute(operation, operands_on_host(self.context.backend, operands), None)
        arrays = [each.cells if isinstance(each, Matrix) else each for each in operands]
        return self._compute(operation, arrays, spare)

    def _backend_for(self, operands: tuple[Any, ...]) -> Backend | None:
        """Strings, and operations with a kernel registered from Python, stay on the host."""
        arrays = [each.array if isinstance(each, Matrix) else each for each in operands]
        has_text = any(isinstance(each, np.ndarray) and each.dtype.kind == "O" for each in arrays)
        if has_text or self.operation in self.context.operations:
            return None
        assert self.backend is not None
        assert self.operation is not None
        return self.backend if self.backend.accepts(self.operation, arrays) else None

    def _run_in(self, backend: Backend, operands: tuple[Any, ...], spare: Array | None) -> Any:
        assert self.operation is not None
        operation, arrays = backend.operations[self.operation], operands_in(backend, operands)
        return backend.run(self._compute, operation, arrays, spare)

    def _compute(self, operation: Operation, arrays: list[Any], spare: Array | None) -> Any:
        context = self.context
        report = self._report if context.on_kernel else None
        return operation(*arrays, hint=self.hint, out=spare, report=report, savings=context.savings)

    def _report(self, kernel: str) -> None:
        if self.context.on_kernel and self.operation:
            written = self.span.text  # as a hint would name it, except for `X[...]`
            self.context.on_kernel(self.operation.name if "[" in written else written, kernel)

    def _may_be_sparse(self) -> bool:
        """A hinted kernel, and one that is registered from Python, take dense operands."""
        return self.hint is None and self.operation not in self.context.operations

    def _run_sparse(self, operands: tuple[Any, ...]) -> Any:
        """None if there is no sparse kernel, or it declines."""
        from daphne_kernels.sparse import KERNELS

        kernel = KERNELS.get(self.operation) if self.operation and self._may_be_sparse() else None
        if kernel is None or any(isinstance(e, Matrix) and e.type is STR for e in operands):
            return None
        arrays = (each.sparse if type(each) is SparseMatrix else each for each in operands)
        result = kernel(*operands_on_host(self.context.backend, arrays))
        if result is not None:
            self._report("sparse")
        return result

    def _from_sparse(
        self, shape: Shape, value_type: ValueType, operands: tuple[Any, ...]
    ) -> Matrix | None:
        if not all(shape) and self._may_be_sparse():
            return Matrix(np.empty(shape, value_type.dtype), value_type)
        if value_type is STR or shape[0] * shape[1] >= 2**63:
            return None
        if (result := self._run_sparse(operands)) is None:
            self._require_dense_room(shape, value_type)
            return None
        if isinstance(result, np.ndarray):
            return _as_promised(result, shape, value_type)
        return held(result, value_type, any(getattr(e, "for_scipy", False) for e in operands))

    def _require_dense_room(self, shape: Shape, value_type: ValueType) -> None:
        from daphne_kernels.sparse import why_dense

        if self.backend:
            return  # which may have the room
        try:
            require_room(shape, value_type)
        except KernelError as error:
            hint = why_dense(self.operation) if self._may_be_sparse() else None
            raise DaphneError(error.code, str(error), hint=hint) from None

    def scattered(
        self, shape: Shape, value_type: ValueType, entries: int, *operands: object
    ) -> Matrix:
        """As `matrix`, for a result that has at most `entries` cells other than zero."""
        is_free = self.computes and self.context.holds_sparse and self._may_be_sparse()
        if not (is_free and self.operation and pays(shape, entries)):
            return self.matrix(shape, value_type, *operands)
        from daphne_kernels.sparse import MAKERS, array

        array.require_entries(shape, entries)
        self._report("sparse")
        return held(
            MAKERS[self.operation](*operands_on_host(self.context.backend, operands)), value_type
        )

    def matrix(
        self, shape: Shape, value_type: ValueType, *operands: object, spare: Array | None = None
    ) -> Matrix:
        """The kernel's result, as a matrix whose shape and type are known beforehand."""
        for each in operands:
            if type(each) is SparseMatrix:
                if result := self._from_sparse(shape, value_type, operands):
                    return result
                break
        if self.backend and (backend := self._backend_for(operands)):
            require_room_in(backend, shape, value_type)
            array = self._run_in(backend, operands, spare)
            return _as_placed(backend, array, shape, value_type, operands)
        if backend := self.context.backend:
            require_way_home(backend, operands)
        if spare is None:
            require_room(shape, value_type)
        return _as_promised(self.run(*operands, spare=spare), shape, value_type)

    def view(self, shape: Shape, value_type: ValueType, *operands: object) -> Matrix:
        """As `matrix`, for a result that usually shares its operand's cells and needs no room."""
        if type(operands[0]) is SparseMatrix or (self.backend and self._backend_for(operands)):
            return self.matrix(shape, value_type, *operands)
        return _as_promised(self.run(*operands), shape, value_type)

    def matrices(
        self, shapes: tuple[Shape, ...], value_type: ValueType, *operands: object
    ) -> tuple[Matrix, ...]:
        if self.backend and (backend := self._backend_for(operands)):
            for shape in shapes:
                require_room_in(backend, shape, value_type)
            pairs = zip(self._run_in(backend, operands, None), shapes, strict=True)
            return tuple(_as_placed(backend, *pair, value_type, operands) for pair in pairs)
        if backend := self.context.backend:
            require_way_home(backend, operands)
        for shape in shapes:
            require_room(shape, value_type)
        results = self.run(*operands)
        return tuple(_as_promised(results[i], shape, value_type) for i, shape in enumerate(shapes))

    def scalar(self, value_type: ValueType, *operands: object) -> Scalar:
        """The kernel's result, which is a number or an array of one cell."""
        if type(operands[0]) is SparseMatrix and (result := self._run_sparse(operands)) is not None:
            return value_type.scalar(_item(result))
        backend = self.backend and self._backend_for(operands)
        if backend and any(isinstance(each, Matrix) for each in operands):
            return value_type.scalar(backend.run(_item, self._run_in(backend, operands, None)))
        return value_type.scalar(_item(self.run(*operands)))

    def warn(self, code: str, message: str, hint: str | None = None) -> None:
        """Report once for this site, however often it runs."""
        if not self.warned:
            self.warned = True
            self.context.warn(warning(code, message, self.span, hint))

    def watch_integer_power(self, base: Any, exponent: Any) -> None:
        """Warns if a negative exponent cuts off a fraction. Powers of -1 have none."""
        if not self.warned and self._lowest(exponent) < 0 and not _is_minus_one(base):
            self.warn(*INTEGER_POWER)

    def _lowest(self, value: Any) -> Any:
        if not isinstance(value, Matrix):
            return value
        if type(value) is Matrix:
            return value.cells.min(initial=0)
        return Site(self.context, self.span, smallest).scalar(value.type, value, None)


def _is_minus_one(value: Any) -> bool:
    if isinstance(value, Matrix):
        return type(value) is Matrix and value.size == 1 and value.cell(0, 0) == -1
    return bool(value == -1)


def _item(result: Any) -> Any:
    return result.item() if hasattr(result, "item") else result


def _as_placed(
    backend: Backend, array: Any, shape: Shape, value_type: ValueType, operands: tuple[Any, ...]
) -> Matrix:
    array = backend.run(_as_promised, array, shape, value_type).cells
    if not backend.holds(array):
        return Matrix(array, value_type)
    borrowed = any(isinstance(each, PlacedMatrix) and each.lends_to(array) for each in operands)
    return PlacedMatrix(array, value_type, backend, borrowed)


def _as_promised(cells: Any, shape: Shape, value_type: ValueType) -> Matrix:
    """Generated code trusts shapes, and a kernel registered from outside may be wrong."""
    if type(cells) is np.ndarray and cells.shape == shape and cells.dtype is value_type.dtype:
        return Matrix(cells, value_type)
    if (found := getattr(cells, "shape", type(cells).__name__)) != shape:
        raise DaphneError("kernel", f"the kernel gave {found} for an array of shape {shape}")
    return Matrix(cells.astype(value_type.dtype, copy=False), value_type)
