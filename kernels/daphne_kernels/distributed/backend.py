"""Large matrices on the workers of a Dask cluster. Small ones stay on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import distributed

from daphne_kernels.backend import Backend, Placement
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.operations import STRATEGIES, operations
from daphne_kernels.distributed.split import Split
from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array, Cannot, Operation
from daphne_kernels.system import memory

_MOST_BLOCKS = 200_000  # the scheduler needs about a millisecond and some kilobytes for each task


class DaskBackend(Backend):
    name = "dask"
    takes_all = False

    def __init__(self, client: Any) -> None:
        super().__init__()
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise KernelError("option", "`dask` must be a distributed.Client that is not async")
        self.engine = Engine(client)
        self.operations = operations(self.engine)

    def answer(self, operation: Operation, operands: Sequence[Any], hint: str | None) -> Placement:
        if operation in STRATEGIES and not STRATEGIES[operation].suits(self.engine, *operands):
            return Cannot("its operands are small, empty or not split by rows")
        return super().answer(operation, operands, hint)

    def _from_host(self, cells: Array) -> Array:
        return cells  # the kernels send what they need of it with their tasks

    def _to_host(self, array: Any) -> Any:
        return array.gathered()

    def holds(self, value: object) -> bool:
        return isinstance(value, Split)

    def borrow(self, value: object) -> Any:
        if not hasattr(value, "__dask_graph__"):
            return None
        from daphne_kernels.distributed.dask_arrays import borrowed

        return borrowed(self.engine, value)

    def export(self, array: Any) -> Any:
        if array.nbytes < self.engine.threshold:
            return self.to_host(array)
        from daphne_kernels.distributed.dask_arrays import exported

        return exported(array)

    def require_room(self, cells: int, size: int, what: str) -> None:
        if size > _MOST_BLOCKS * self.engine.block_bytes:
            message = (
                f"{what} needs {memory.in_units(size)}, which is more than {_MOST_BLOCKS} blocks "
                "of Dask's setting daphpy.block-size"
            )
            raise KernelError("too-large", message)

    def run(self, kernel: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        return kernel(*operands, **options)

    def synchronize(self) -> None:
        self.engine.finish()
