"""Keeps the caller's arrays from showing through any variable but the one they were bound to."""

from collections.abc import Iterable, Sequence
from typing import Any

from daphne_kernels.errors import KernelError
from daphne_py.diagnostics import DaphneError
from daphne_py.runtime.closures import Env
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix, MatrixList
from daphne_py.values.value import Value


class Loans:
    """A script shares borrowed cells freely. They are copied before Python can write them again."""

    def __init__(self, env: Env, slots: dict[str, int], views: dict[str, Frame]) -> None:
        self._env = env
        self._slots = slots
        self._views = views
        self._settled_views: dict[str, Frame] = {}
        self._has_lent = False
        self.inputs: dict[str, Value] = {}  # those with borrowed cells, by their variables

    def bind(self, name: str, value: Value) -> None:
        if any(matrix.storage.borrowed for matrix in _matrices(value)):
            self.inputs[name], self._has_lent = value, True
        else:
            self.inputs.pop(name, None)

    def settle(self, assigned: Iterable[str]) -> None:
        """Gives these variables, and new SQL views, their own cells."""
        if not self._has_lent:
            return
        copies = _Copies()
        for name in assigned:
            value = self._env[slot := self._slots[name]]
            if value is not self.inputs.get(name):
                self.inputs.pop(name, None)
                self._env[slot] = copies.owned(value, f"`{name}`")
        self.settle_views(copies)

    def settle_views(self, copies: "_Copies | None" = None) -> None:
        if copies is None and self._views == self._settled_views:
            return
        copies = copies or _Copies()
        for name, view in list(self._views.items()):
            if view is not self._settled_views.get(name):
                self._views[name] = copies.owned(view, f"the view `{name}`")
                if self._views[name] is None:
                    del self._views[name]
        self._settled_views = dict(self._views)
        if copies.refusal:
            raise copies.refusal


def _matrices(value: Value | None) -> Sequence[Matrix]:
    if isinstance(value, Matrix):
        return (value,)
    if isinstance(value, MatrixList):
        return value.elements
    return value.columns if isinstance(value, Frame) else ()


class _Copies:
    """Copies each borrowed matrix once, however many values hold it."""

    def __init__(self) -> None:
        self._made: dict[Matrix, Matrix] = {}
        self.refusal: DaphneError | None = None

    def owned(self, value: Value | None, what: str) -> Any:
        """None if there is no room: left as it is, the value would change unnoticed."""
        if not any(matrix.storage.borrowed for matrix in _matrices(value)):
            return value
        try:
            own = tuple(map(self._copy, _matrices(value)))
        except (KernelError, MemoryError) as error:
            message = f"{what} shares an input's cells and cannot be copied, so it is unset"
            self.refusal = DaphneError(getattr(error, "code", "too-large"), f"{message}: {error}")
            self.refusal.at_run_time = True
            return None
        if isinstance(value, MatrixList):
            return MatrixList(own, value.type)
        return Frame(value.labels, own, value.rows) if isinstance(value, Frame) else own[0]

    def _copy(self, matrix: Matrix) -> Matrix:
        if matrix.storage.borrowed and matrix not in self._made:
            self._made[matrix] = matrix.copy()
        return self._made.get(matrix, matrix)
