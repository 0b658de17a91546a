"""What it takes to hold cells somewhere other than in a NumPy array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from daphne_kernels.registry import Array, Cannot, Operation

Placement = Operation | Cannot


class Backend(ABC):
    """A place for numeric arrays, with the kernels that work on them. One serves one interpreter.

    Its arrays have NumPy's `shape`, `dtype`, `base`, `T`, `astype` and `copy`, and are annotated as
    `Array`. If it takes all matrices, they have indexing and `reshape` too.
    """

    name: str
    # For each operation that runs here, its kernels here. The rest run on the host.
    operations: Mapping[Operation, Operation]
    # If false, a matrix is here only if a kernel here made it or Python lent it. Such kernels take
    # and give NumPy's arrays too.
    takes_all = True

    def __init__(self) -> None:
        # Told where each array goes ("host" or the backend's name), and its size in bytes.
        self.on_transfer: Callable[[str, int], None] | None = None
        # Grows whenever Python code has had the chance to write the arrays that it lent.
        self.epoch = 0

    def from_host(self, cells: Array) -> Array:
        if self.on_transfer:
            self.on_transfer(self.name, cells.nbytes)
        self.require_room(cells.size, cells.nbytes, f"a {'x'.join(map(str, cells.shape))} matrix")
        result: Array = self.run(self._from_host, cells)
        return result

    def to_host(self, array: Array) -> Array:
        result: Array = self.run(self._to_host, array)
        if self.on_transfer:
            self.on_transfer("host", array.nbytes)
        return result

    def answer(self, operation: Operation, operands: Sequence[Any], hint: str | None) -> Placement:
        """The operation's kernels here, unless the host is to run it for operands that lie so."""
        there = self.operations.get(operation)
        if there is None or (hint and all(kernel.name != hint for kernel in there.kernels)):
            return Cannot(f"{self.name} has no such kernel")
        return there

    def export(self, array: Array) -> Any:
        """One of the backend's arrays, as Python code gets it."""
        return array

    @abstractmethod
    def _from_host(self, cells: Array) -> Array: ...

    @abstractmethod
    def _to_host(self, array: Array) -> Array:
        """Refuses an array that the host has no room for."""

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether this is one of the backend's arrays."""

    @abstractmethod
    def borrow(self, value: object) -> Array | None:
        """A Python value as an array here, without a copy. None if it lives elsewhere."""

    @abstractmethod
    def require_room(self, cells: int, size: int, what: str) -> None:
        """Refuse `what`, which has that many cells and bytes, if it cannot be held here."""

    @abstractmethod
    def run(self, kernel: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """Call the kernel, and raise the backend's own failures as `KernelError`."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that has been started."""
