"""All that a worker needs to run passes of one loop: its code, its functions and its variables."""

import pickle
from typing import Any, NamedTuple

from daphne_kernels.system import blas, threads
from daphne_py.resolve.dependences import (
    Independence,
    Node,
    Tie,
    called,
    code_of,
    require_no_effect,
)
from daphne_py.resolve.program import Bindings, UserFunction
from daphne_py.runtime.closures import Env
from daphne_py.runtime.function_values import BuiltinValue, UserFunctionValue
from daphne_py.runtime.functions import ModuleContext, Overloads
from daphne_py.runtime.machine import Machine
from daphne_py.runtime.parfor import transport, writes
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict
from daphne_py.values.function import Function
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.placed import Placed


class Code(NamedTuple):
    """What some nodes mean, and the number of each user function that they name."""

    bindings: Bindings
    functions: dict[str, int]


class Program(NamedTuple):
    loop: nodes.For
    code: Code
    functions: list[list[tuple[UserFunction, Code]]]  # the overloads of each
    written: list[str]
    left_behind: list[str]
    jit: bool
    depth: int  # of the calls around the loop
    threads: int  # the driver's, since products are cut to suit them
    blas_threads: int
    split_bytes: int | None  # under Dask, the size from which `for` would split a matrix


class Job:
    """Making one raises a `Tie` for whatever cannot go to a worker. It copies no cells yet."""

    def __init__(
        self,
        loop: nodes.For,
        found: Independence,
        module: ModuleContext,
        slots: dict[str, int],
        machine: Machine,
        env: Env,
    ) -> None:
        self._numbers: dict[Overloads, int] = {}
        self._variables: dict[str, Any] = {}
        self.size = 0  # of the matrices, in bytes
        self.private_size = 0  # of those that each worker needs its own copy of
        for name in (*found.inputs, *found.written):
            if name in slots and (value := env[slots[name]]) is not None:
                self._add(name, value, found)
        code = self._code([loop.body], module)
        functions: list[list[tuple[UserFunction, Code]]] = []
        while len(functions) < len(self._numbers):
            for overloads in list(self._numbers)[len(functions) :]:
                functions.append(
                    [
                        (each.function, self._code(code_of(each.function.node), each.module))
                        for each in overloads.routines
                    ]
                )
        backend: Any = machine.context.backend
        self._program = Program(
            nodes.For(loop.span, loop.variable, loop.variable, loop.variable, None, loop.body),
            code,
            functions,
            found.written,
            found.left_behind,
            machine.jit,
            machine.stack.depth,
            threads.count(),
            blas.thread_count(),
            backend.engine.threshold if backend else None,
        )

    def _add(self, name: str, value: Any, found: Independence) -> None:
        if name in found.written:
            writes.require_collectable(name, value)
            if type(value) is Dict and name in found.measured:
                raise Tie(f"an iteration may read what another writes to `{name}`")
            if name not in found.own_positions:
                self._variables[name] = writes.Blank.of(value)
                return
        try:
            inside = transport.contents(value)
        except pickle.PicklingError as refusal:
            raise Tie(f"`{name}` cannot be sent: {refusal}") from None
        for each in inside:
            if isinstance(each, Function):
                self._name(each)
            elif type(each.storage) is Placed:
                raise Tie(f"`{name}` is split among the workers, which share each operation")
            else:
                self.size += (size := _bytes(each))
                self.private_size += size * (name in found.written)
        self._variables[name] = value

    def _name(self, function: Function) -> object:
        if isinstance(function, UserFunctionValue):
            return function.name, self._number(function.overloads), function.span
        assert isinstance(function, BuiltinValue)
        require_no_effect(function.builtin, None)
        return function.name, None, function.span

    def _number(self, overloads: Overloads) -> int:
        return self._numbers.setdefault(overloads, len(self._numbers))

    def _code(self, roots: list[Node], module: ModuleContext) -> Code:
        inside, level = [], roots
        for _ in range(transport.DEEPEST):
            inside += level
            level = [child for node in level for child in nodes.children(node)]
        if level:
            raise Tie("its code is nested too deeply to be sent")
        names = {use.name for use in called(roots, module.bindings)} & module.functions.keys()
        functions = {name: self._number(module.functions[name]) for name in names}
        return Code(module.bindings.about(inside), functions)

    def parts(self) -> list[Any]:
        """The program, the variables, and the cells of their large arrays."""
        arrays: list[Any] = []
        variables = transport.dumps(self._variables, arrays, self._name)
        return [transport.dumps(self._program), variables, *arrays]


def _bytes(matrix: Matrix) -> int:
    sparse = matrix.csr()
    return 2 * sparse.values.nbytes if sparse else matrix.size * matrix.type.dtype.itemsize
