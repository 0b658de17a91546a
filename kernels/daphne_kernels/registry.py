"""Operations, and the kernels that can compute each of them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from daphne_kernels.errors import KernelError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel(NamedTuple):
    """One way to compute an operation. It never writes to its operands."""

    name: str
    run: Callable[..., Any]
    # Takes the same operands as `run`; gives a reason not to use the kernel, or None.
    declines: Callable[..., str | None] | None = None


class NotWorthwhile(str):
    """A reason to decline that a hint overrides: the kernel can do the work, but would not gain."""


class Operation:
    """A computation with its kernels, fastest first. The last one is the reference."""

    def __init__(
        self, name: str, reference: Callable[..., Any], reference_name: str = "reference"
    ) -> None:
        self.name = name
        self.kernels = [Kernel(reference_name, reference)]

    def kernel(
        self, name: str, declines: Callable[..., str | None] | None = None
    ) -> Callable[[Function], Function]:
        """Register the decorated function ahead of the kernels registered so far."""

        def register(run: Function) -> Function:
            others = [kernel for kernel in self.kernels if kernel.name != name]
            self.kernels = [Kernel(name, run, declines), *others]
            return run

        return register

    def named(self, name: str) -> Kernel:
        for kernel in self.kernels:
            if kernel.name == name:
                return kernel
        known = ", ".join(kernel.name for kernel in self.kernels)
        raise KernelError("kernel-hint", f"{self.name} has no kernel `{name}`; it has: {known}")

    def choose(self, *operands: object, hint: str | None = None) -> Kernel:
        """The hinted kernel, or else the first that does not decline these operands."""
        if hint is not None:
            kernel = self.named(hint)
            reason = kernel.declines and kernel.declines(*operands)
            if reason and not isinstance(reason, NotWorthwhile):
                raise KernelError("kernel-hint", f"{self.name}::{hint} cannot be used: {reason}")
            return kernel
        for kernel in self.kernels:
            if kernel.declines is None or not kernel.declines(*operands):
                break
        return kernel

    def __call__(self, *operands: object, hint: str | None = None) -> Any:
        return self.choose(*operands, hint=hint).run(*operands)


def operation(reference: Callable[..., Any]) -> Operation:
    """Declare an operation by its reference kernel."""
    return Operation(reference.__name__, reference)
