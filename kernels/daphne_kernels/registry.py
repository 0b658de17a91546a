"""Operations, and how one of their kernels is chosen and run.

A kernel is shown the operands and gives one of three answers: `Cannot`, `Slower`, or the function
that computes the result from those operands. Answering changes nothing. No kernel writes to its
operands.
"""

import copy
import pkgutil
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daphne_kernels import catalog, compile_time
from daphne_kernels.errors import KernelError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Run: TypeAlias = Callable[..., Any]
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Cannot(NamedTuple):
    """The kernel does not take these operands. A running one may give this for its result."""

    reason: str
    # The values are at fault, and not the sizes or types. Then even a hint gives way.
    hard_data: bool = False


class Slower(NamedTuple):
    """A later kernel is faster, but a hint may ask for this one."""

    reason: str
    run: Run
    # If compiling alone makes it slower, the share of that time which this call would win back.
    # Only a kernel that gives the very bits of the later ones may say so.
    repays: float = 0.0


class Assisted(NamedTuple):
    """A result of which another kernel computed the parts that were too hard."""

    result: Any
    by: str


Answer: TypeAlias = Cannot | Slower | Run
Savings: TypeAlias = dict[str, float]  # by operation, what `Slower.repays` has added up to


class Kernel:
    """One way to compute an operation. `answer` may be "module:function", to load when asked."""

    def __init__(
        self, name: str, answer: Callable[..., Answer] | str, fewest_cells: int = 0
    ) -> None:
        self.name, self._answer = name, answer
        self.fewest_cells = fewest_cells  # of some operand, or else only a hint or replay asks it

    @cached_property
    @compile_time.counted()
    def answer(self) -> Callable[..., Answer]:
        given = self._answer
        return pkgutil.resolve_name(f"daphne_kernels.{given}") if isinstance(given, str) else given


def always(run: Run) -> Callable[..., Answer]:
    """The answer of a kernel that takes any operands."""
    return lambda *operands: run


class Traits(NamedTuple):
    """What fusion, storages and backends may assume of an operation."""

    # A cell of the result needs only the same cell of each operand, after broadcasting.
    cellwise: bool = False
    # A row of the result needs only the same row of this many leading operands, and all the rest.
    rowwise: int = 0
    reduction: bool = False  # it takes an array and the axis to shrink, or None for both
    view: bool = False  # its result usually shares the operand's cells
    fusable: bool = False  # generated code gives the very bits of the reference
    vector_math: bool = False  # fusable only on many cells, where generated code runs it alone too
    traceable: bool = False  # the reference is only ufuncs that are steps of generated code too
    has_domain: bool = False  # it is an error for some values
    divides: bool = False  # on integers, it is an error where the second operand is zero
    takes_out: bool = False  # the reference can write its result into a spare operand
    vectors: slice | None = None  # the operands that kernels take in one dimension
    weights: slice | None = None  # of a layer, the operands that stay from one call to the next
    # Takes the operands' shapes and options, and gives the most non-zeros that the result has.
    nonzeros: Callable[..., int] | None = None


NO_TRAITS = Traits()
OPERATIONS: dict[str, "Operation"] = {}  # all that have been declared, by name


class Operation:
    """A computation with its kernels, fastest first. The last one is the reference."""

    def __init__(
        self,
        name: str,
        reference: Run,
        traits: Traits = NO_TRAITS,
        reference_name: str = "reference",
    ) -> None:
        self.name, self.reference, self.traits = name, reference, traits
        self.gradient: Any = None  # its rule, as `gradient.py` describes, if it has one
        OPERATIONS.setdefault(name, self)
        faster = (Kernel(*entry) for entry in catalog.KERNELS.get(name, ()))
        self.kernels = (*faster, Kernel(reference_name, always(reference)))

    def with_kernel(self, kernel: Kernel) -> "Operation":
        """A copy that asks this kernel first, in place of any other of its name."""
        other = copy.copy(self)
        other.kernels = (kernel, *(each for each in self.kernels if each.name != kernel.name))
        return other

    def elsewhere(self, reference: Run, reference_name: str, *faster: Kernel) -> "Operation":
        """The same operation for another kind of array, with kernels of its own."""
        other = copy.copy(self)
        other.reference = reference
        other.kernels = (*faster, Kernel(reference_name, always(reference)))
        return other

    def named(self, name: str) -> Kernel:
        for kernel in self.kernels:
            if kernel.name == name:
                return kernel
        known = ", ".join(kernel.name for kernel in self.kernels)
        raise KernelError("kernel-hint", f"{self.name} has no kernel `{name}`; it has: {known}")

    def __call__(
        self,
        *operands: object,
        hint: str | None = None,
        out: Array | None = None,
        report: Callable[[str], None] | None = None,
        savings: Savings | None = None,
    ) -> Any:
        """The result of the hinted kernel, or else of the first that does not decline.

        The reference may overwrite the buffer `out`. `report` is told what ran. With `savings`, a
        kernel is not compiled until the calls so far would have repaid that.
        """
        kernels, declined = self.kernels, ""
        if hint is not None:
            kernels = kernels[kernels.index(self.named(hint)) :]
        for kernel in kernels:
            if (
                kernel.fewest_cells
                and kernel.name != hint
                and _most_cells(operands) < kernel.fewest_cells
            ):
                continue
            answer = kernel.answer(*operands)
            if type(answer) is Slower:
                if kernel.name != hint and not (answer.repays and self._repaid(answer, savings)):
                    continue
                answer = answer.run
            if out is not None and answer is self.reference:
                result = self.reference(*operands, out=out)
            else:
                result = answer(*operands) if callable(answer) else answer
            if type(result) is not Cannot:
                break
            if result.hard_data:
                declined += f" (not {kernel.name}: {result.reason})"
            elif kernel.name == hint:
                raise KernelError(
                    "kernel-hint", f"{self.name}::{hint} cannot be used: {result.reason}"
                )
        if type(result) is Assisted:
            result, declined = result.result, f"{declined} (with {result.by} on hard data)"
        if report:
            report(kernel.name + declined)
        return result

    def _repaid(self, answer: Slower, savings: Savings | None) -> bool:
        if savings is None:
            return True
        savings[self.name] = savings.get(self.name, 0) + answer.repays
        return savings[self.name] >= 1


def _most_cells(operands: tuple[object, ...]) -> int:
    return max(each.size for each in operands if isinstance(each, np.ndarray))


def operation(reference: Run) -> Operation:
    """Declare an operation by its reference kernel."""
    return Operation(reference.__name__, reference)


def operation_with(traits: Traits) -> Callable[[Run], Operation]:
    return lambda reference: Operation(reference.__name__, reference, traits)
