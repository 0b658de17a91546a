"""Where a DaphneLib program gets its first values, and its branches, loops and functions."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daphne_py.daphnelib.control import Callback, Carried, as_tuple, lifted
from daphne_py.daphnelib.lazy import (
    Frame,
    Matrix,
    Shared,
    Value,
    call,
    infix,
    listed,
    matrix_input,
    operand,
)
from daphne_py.daphnelib.methods import add_methods, apply
from daphne_py.daphnelib.nodes import Input, Node, Part, Variable, open_blocks, separated
from daphne_py.interpreter import Interpreter


class DaphneContext:
    """Takes the options of `Interpreter`, and has a method for each builtin.

    Data never goes through files, so `shared_memory` and `verbose` change nothing.
    """

    def __init__(self, **options: Any) -> None:
        Interpreter(**options)  # refuses a bad option now
        self._shared = Shared(options)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def from_numpy(
        self,
        mat: Any,
        shared_memory: bool = True,
        verbose: bool = False,
        return_shape: bool = False,
    ) -> Any:
        """An array or nested lists as a matrix; with `return_shape`, also the shape that it had."""
        array = mat if hasattr(mat, "tocsr") else np.asanyarray(mat)
        matrix = Matrix(self._shared, Node(matrix_input(array)))
        return (matrix, array.shape) if return_shape else matrix

    from_python = from_numpy

    def from_pytorch(
        self,
        tensor: Any,
        shared_memory: bool = True,
        verbose: bool = False,
        return_shape: bool = False,
    ) -> Any:
        matrix = self.from_numpy(tensor.numpy(force=True))
        return (matrix, tensor.shape) if return_shape else matrix

    def from_tensorflow(
        self,
        tensor: Any,
        shared_memory: bool = True,
        verbose: bool = False,
        return_shape: bool = False,
    ) -> Any:
        matrix = self.from_numpy(tensor.numpy())
        return (matrix, tensor.shape) if return_shape else matrix

    def from_pandas(
        self, df: Any, shared_memory: bool = True, verbose: bool = False, keepIndex: bool = False
    ) -> Frame:
        """A DataFrame or Series as a frame. A categorical column gives its codes."""
        import pandas as pd

        table = pd.DataFrame(df).reset_index(drop=not keepIndex)
        for at, (_, column) in enumerate(list(table.items())):
            if isinstance(column.dtype, pd.SparseDtype):
                table.isetitem(at, column.sparse.to_dense())
            elif isinstance(column.dtype, pd.CategoricalDtype):
                table.isetitem(at, column.cat.codes)
        return Frame(self._shared, Node(Input(table, is_scalar=False)))

    # These five have other parameters or defaults than their builtins.

    def fill(self, arg: Any, rows: Any, cols: Any) -> Any:
        return apply(self._shared, "fill", arg, rows, cols)

    def seq(self, start: Any, end: Any, inc: Any = 1) -> Any:
        return apply(self._shared, "seq", start, end, inc)

    def rand(
        self, rows: Any, cols: Any, min: Any, max: Any, sparsity: Any = 0, seed: Any = 0
    ) -> Any:
        return apply(self._shared, "rand", rows, cols, min, max, sparsity, seed)

    def sample(self, range: Any, size: Any, withReplacement: Any, seed: Any = -1) -> Any:
        return apply(self._shared, "sample", range, size, withReplacement, seed)

    def createFrame(self, columns: Sequence[Any], labels: Sequence[str] | None = None) -> Any:
        return apply(
            self._shared, "createFrame", *columns, *([] if labels is None else listed(labels))
        )

    def registerView(self, viewName: str, view: Frame) -> Any:
        return view.registerView(viewName)

    def sql(self, query: str) -> Frame:
        """A query over the frames whose `registerView` has been called so far."""
        if not isinstance(query, str):
            raise TypeError(f"a query must be a str, not {type(query).__name__}")
        parts: list[Part] = []
        scopes = (self._shared.views.get(block, {}) for block in open_blocks())
        for name, view in {name: view for views in scopes for name, view in views.items()}.items():
            # A view that the query cannot mean is not computed. Other names may be escaped.
            if name.lower() in query.lower() or not name.isidentifier():
                parts += [*call("registerView", name, Frame(self._shared, view)), ";\n"]
        result = Variable()
        statement = Node(*parts, result, " = ", *call("sql", query), ";", is_statement=True)
        return Frame(self._shared, Node(result, after=statement))

    def logical_and(self, left_operand: Any, right_operand: Any) -> Value:
        return infix(self._shared, left_operand, "&&", right_operand)

    def logical_or(self, left_operand: Any, right_operand: Any) -> Value:
        return infix(self._shared, left_operand, "||", right_operand)

    def cond(
        self,
        input_nodes: Iterable[Any],
        pred: Callback,
        then_fn: Callback,
        else_fn: Callback | None = None,
    ) -> tuple[Value, ...]:
        """`then_fn` of the inputs if `pred()` holds, and otherwise `else_fn` of them, or them."""
        carried, condition = Carried(self._shared, input_nodes), operand(pred())
        then = carried.body(then_fn)
        otherwise = carried.body(else_fn) if else_fn else []
        return carried.results("if (", condition, ") {\n", *then, "} else {\n", *otherwise, "}")

    def for_loop(
        self, input_nodes: Iterable[Any], callback: Callback, start: Any, end: Any, step: Any = None
    ) -> tuple[Value, ...]:
        """`callback` gives the next values from the values and a counter, which includes `end`."""
        carried, counter = Carried(self._shared, input_nodes), Variable()
        bounds = (start, end) if step is None else (start, end, step)
        steps = separated(":", ([operand(bound)] for bound in bounds))
        body = carried.body(callback, counter)
        return carried.results("for (", counter, " in ", *steps, ") {\n", *body, "}")

    def while_loop(
        self, input_nodes: Iterable[Any], cond: Callback, callback: Callback
    ) -> tuple[Value, ...]:
        """`callback` gives the next values, as long as `cond` of the values holds."""
        carried = Carried(self._shared, input_nodes)
        parts = *carried.exit_unless(cond), *carried.body(callback)
        return carried.results("while (true) {\n", *parts, "}")

    def do_while_loop(
        self, input_nodes: Iterable[Any], cond: Callback, callback: Callback
    ) -> tuple[Value, ...]:
        """As `while_loop`, but `cond` is asked after each pass."""
        carried = Carried(self._shared, input_nodes)
        parts = *carried.body(callback), *carried.exit_unless(cond)
        return carried.results("while (true) {\n", *parts, "}")

    def function(self, callback: Callback) -> Callable[..., tuple[Value, ...]]:
        """A decorator: the function takes lazy values, and always gives a tuple of them."""
        lift = functools.partial(lifted, self._shared)

        @functools.wraps(callback)
        def inlined(*args: Any, **keywords: Any) -> tuple[Value, ...]:
            named = {name: lift(value) for name, value in keywords.items()}
            return tuple(map(lift, as_tuple(callback(*map(lift, args), **named))))

        return inlined


add_methods(DaphneContext)
