"""Cells in one array. Reference counts, read here alone, tell whether it may be written."""

from collections.abc import Iterable, Sequence
from sys import getrefcount
from typing import Any, NamedTuple

from daphne_kernels.backend import Backend
from daphne_kernels.geometry import Selection
from daphne_kernels.reference.reorganize import assign
from daphne_kernels.registry import Array, Operation
from daphne_kernels.system import buffers
from daphne_kernels.system.keeper import Keeper
from daphne_py.values.storage.base import Caller, Spec, Storage, require_room
from daphne_py.values.types import BY_DTYPE

# Measured and not written down, because what a call adds to a count varies between Pythons.
_PROBE = [object()]
_ALONE = getrefcount(_PROBE[0])


def is_only_holder(holder: Sequence[Any], slot: int) -> bool:
    """Whether nothing but `holder[slot]` refers to that object."""
    return getrefcount(holder[slot]) == _ALONE


def is_unshared(holder: Sequence[Any], slot: int) -> bool:
    """Whether nothing but `holder[slot]` can see that matrix's cells, so they may be written."""
    return getrefcount(holder[slot]) == _ALONE and holder[slot].storage.is_writable()


class Twin(NamedTuple):
    """An array's copy on the other side of a backend, kept so that it crosses only once."""

    array: Array
    backend: Backend
    epoch: int


class ArrayStorage(Storage):
    """An array of NumPy's or of a backend's."""

    __slots__ = ("array", "keeper", "twin")
    keeper: Keeper  # unset until it is asked for, which keeps new matrices cheap

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = array.shape
        self.twin: Twin | None = None

    def is_writable(self) -> bool:
        """A view counts as a reference to the array it came from. A write would outdate a twin."""
        if (getrefcount(self.array) != _ALONE and not self._let_go()) or self.twin or self.borrowed:
            return False
        return self.array.base is None or (
            getrefcount(self.array.base) == _ALONE and self._owns(self.array.base)
        )

    def kept(self) -> Keeper:
        """Where replay keeps what it derives from these weights, until they are written."""
        if not hasattr(self, "keeper"):
            self.keeper = {}
        return self.keeper

    def _let_go(self) -> bool:
        """Drops the keeper, which refers to the array. True if nothing else does."""
        if not hasattr(self, "keeper"):
            return False
        del self.keeper
        return getrefcount(self.array) == _ALONE

    @staticmethod
    def _owns(array: object) -> bool:
        """Whether nothing reaches that memory except through `array`."""
        return True

    def current_twin(self) -> Array | None:
        """None if there is none, or if these cells are lent and may have been written since."""
        twin = self.twin
        if twin is None or (self.borrowed and twin.epoch != twin.backend.epoch):
            return None
        return twin.array


class Dense(ArrayStorage):
    """A NumPy array. A borrowed one is read-only."""

    __slots__ = ()
    suits_frames = True
    _owns = staticmethod(buffers.owns_memory)

    @property
    def borrowed(self) -> bool:
        return not self.array.flags.writeable

    def to_host(self) -> Array:
        return self.array

    def copy(self) -> "Dense":
        require_room(self.shape, BY_DTYPE[self.array.dtype])
        return Dense(self.array.copy())

    def assign(self, rows: Selection, cols: Selection, values: Storage) -> None:
        assign(self.array, rows, cols, values.to_host())

    @staticmethod
    def compute(
        operation: Operation, arrays: list[Any], specs: Sequence[Spec], caller: Caller, spare: Any
    ) -> Any:
        """For operands that are on the host. The result may overwrite the storage `spare`."""
        out = spare.array if type(spare) is Dense and not caller.backend else None
        if out is None and not operation.traits.view:
            for shape, value_type in specs:
                if shape:
                    require_room(shape, value_type)
        return caller.launch(caller.registered.get(operation, operation), arrays, out)


def on_host(parts: Iterable[Any], backend: Backend | None) -> list[Any]:
    """Operands as the host's kernels take them. Positions may be a backend's bare array."""
    arrays = []
    for part in parts:
        if isinstance(part, Storage):
            part = part.to_host()
        elif backend and backend.holds(part):
            part = backend.to_host(part)
        arrays.append(part)
    return arrays
