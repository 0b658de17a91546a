"""Which cells of an operand lie under a patch, and where they are once packed."""

from typing import NamedTuple

from daphne_kernels.geometry import Axis


class View(NamedTuple):
    """The cells along one axis of an operand that a window sees in `steps` steps, once packed.

    They are one run with everything in between, or else, if `apart`, one run for each tap.
    """

    size: int
    steps: int
    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    apart: bool = False

    @classmethod
    def of(cls, axis: Axis, steps: int, apart: bool = False) -> "View":
        """The input under `steps` outputs, taken apart if asked or if that is much smaller."""
        view = cls(axis.size, steps, axis.window, axis.stride, axis.padding, axis.dilation)
        return view._replace(apart=apart or view.length > axis.window * steps)

    @property
    def runs(self) -> int:
        return self.window if self.apart else 1

    @property
    def reach(self) -> int:
        return (self.steps - 1) * self.stride + (self.window - 1) * self.dilation + 1

    @property
    def length(self) -> int:
        return self.steps if self.apart else self.reach

    @property
    def cells(self) -> int:
        return self.runs * self.length

    @property
    def source_step(self) -> int:
        """How far apart in the operand the neighbours in a run lie."""
        return self.stride if self.apart else 1

    @property
    def step(self) -> int:
        """Packed cells from one step to the next."""
        return 1 if self.apart else self.stride

    @property
    def tap(self) -> int:
        """Packed cells from one tap to the next."""
        return self.length if self.apart else self.dilation


Views = tuple[View, View]  # of the rows and the columns
