"""Keeps the caller's arrays from showing through any variable but the one they were bound to."""

from collections.abc import Iterable
from typing import Any

from daphne_kernels.errors import KernelError
from daphne_py.diagnostics import DaphneError
from daphne_py.runtime.closures import Env
from daphne_py.values.containers import borrows, is_writable
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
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
        if borrows(value):
            self.inputs[name], self._has_lent = value, True
        else:
            self.inputs.pop(name, None)

    def settle(self, assigned: Iterable[str]) -> None:
        """Gives these variables, and new SQL views, their own cells."""
        if not self._has_lent:
            return
        copies = _Copies()
        for name in assigned:
            if self._env[slot := self._slots[name]] is not self.inputs.get(name):
                self.inputs.pop(name, None)
                copies.own(self._env, slot, f"`{name}`")
        self.settle_views(copies)

    def settle_views(self, copies: "_Copies | None" = None) -> None:
        if copies is None and self._views == self._settled_views:
            return
        copies = copies or _Copies()
        for name, view in list(self._views.items()):
            if view is not self._settled_views.get(name):
                copies.own(holder := [view], 0, f"the view `{name}`")
                self._views[name] = holder[0]
                if holder[0] is None:
                    del self._views[name]
        self._settled_views = dict(self._views)
        if copies.refusal:
            raise copies.refusal


class _Copies:
    """Copies each borrowed matrix once, however many values hold it."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}
        self.refusal: DaphneError | None = None

    def own(self, holder: list[Any], slot: int, what: str) -> None:
        """Leaves None if there is no room: left as it is, the value would change unnoticed."""
        try:
            if borrows(holder[slot]):
                self._replace(holder, slot)
        except (KernelError, MemoryError, RecursionError) as error:
            message = f"{what} shares an input's cells and cannot be copied, so it is unset"
            self.refusal = DaphneError(getattr(error, "code", "too-large"), f"{message}: {error}")
            self.refusal.at_run_time = True
            holder[slot] = None

    def _replace(self, holder: list[Any], slot: int = 0) -> None:
        """Of a container, only the members that borrow are looked at."""
        if isinstance(holder[slot], Matrix):
            holder[slot] = self._copy(holder[slot])
        elif isinstance(holder[slot], Frame):
            frame = holder[slot]
            holder[slot] = Frame(frame.labels, map(self._copy, frame.columns), frame.rows)
        elif holder[slot] in self._made:
            holder[slot] = self._made[holder[slot]]
        else:
            if not is_writable(holder, slot):
                shared = holder[slot]
                self._made[shared] = holder[slot] = shared.copy()
            for key in list(holder[slot].lent_keys()):
                holder[slot].edit(key, self._replace)

    def _copy(self, matrix: Matrix) -> Matrix:
        if matrix.storage.borrowed and matrix not in self._made:
            self._made[matrix] = matrix.copy()
        copy: Matrix = self._made.get(matrix, matrix)
        return copy
