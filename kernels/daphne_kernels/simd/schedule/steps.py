"""What a schedule lists."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from daphne_kernels.simd.runtime.generated import GeneratedKernel, Task
from daphne_kernels.simd.schedule.places import Buffer


class Launch(NamedTuple):
    kernel: GeneratedKernel[Any]
    task: Task
    arguments: tuple[Buffer | int, ...]
    count: int  # type: ignore[assignment]
    work: float
    only_if: Buffer | None
    label: object

    @property
    def buffers(self) -> list[Buffer]:
        return [each for each in (*self.arguments, self.only_if) if isinstance(each, Buffer)]


class HostCall(NamedTuple):
    """Python's part: it takes arrays, and gives a new one for each result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: tuple[Buffer, ...]
    label: object

    @property
    def buffers(self) -> list[Buffer]:
        return [each for each in (*self.arguments, *self.results) if isinstance(each, Buffer)]


class Derivation(NamedTuple):
    """A buffer that depends on kept ones alone, so that it is computed once for them."""

    key: Hashable
    sources: tuple[Buffer, ...]
    program: Any  # from the sources to the result
    result: Buffer
