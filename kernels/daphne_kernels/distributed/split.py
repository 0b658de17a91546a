"""The array that a script's matrix holds while its cells are on the workers."""

from typing import Any

import numpy as np

from daphne_kernels.distributed.blocks import Blocks, Call, Part
from daphne_kernels.distributed.engine import Engine
from daphne_kernels.distributed.tasks import Remote
from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array


class Split:
    """Blocks of rows, or their transpose. NumPy cannot take it: ask for `gathered()`."""

    base = None
    ndim = 2

    def __init__(self, engine: Engine, blocks: Blocks, is_transposed: bool = False) -> None:
        self.engine = engine
        self.blocks = blocks
        self.is_transposed = is_transposed
        rows, cols = blocks.cuts[-1], blocks.cols
        self.shape = (cols, rows) if is_transposed else (rows, cols)
        self.size = rows * cols
        self.dtype = blocks.dtype
        self.nbytes = blocks.nbytes
        engine.watch(self)

    @property
    def T(self) -> "Split":
        return Split(self.engine, self.blocks, not self.is_transposed)

    def copy(self) -> "Split":
        return Split(self.engine, self.blocks, self.is_transposed)

    view = copy

    def astype(self, dtype: np.dtype[Any], copy: bool = True) -> "Split":
        """As the language casts. NaN cannot become an integer, which must be found out now."""
        if dtype == self.dtype:
            return self.copy() if copy else self
        source, cast = self.blocks, Remote(convert.name)
        blocks = Blocks(
            "cast",
            source.cuts,
            source.cols,
            dtype,
            lambda number: Call(cast, (Part(source, number), dtype)),
            [source],
        )
        if self.dtype.kind == "f" and dtype.kind in "iu":
            self.engine.store([blocks])
        return Split(self.engine, self.engine.put_off(blocks), self.is_transposed)

    def gathered(self) -> Array:
        self.engine.require_way_home(self.shape, self.nbytes)
        cells = self.engine.gather(self.blocks)
        return cells.T if self.is_transposed else cells

    def __len__(self) -> int:
        return self.shape[0]


def on_host(operand: Any) -> Any:
    return operand.gathered() if isinstance(operand, Split) else operand


def is_by_rows(operand: object) -> bool:
    return isinstance(operand, Split) and not operand.is_transposed


def flipped(operand: Any) -> Any:
    return operand.T if getattr(operand, "ndim", 0) == 2 else operand


def frozen(operand: Any) -> Any:
    """For a step that waits. A script copies an array that we hold before it writes to it, but
    Python may write to one that it has lent, which is read-only here."""
    is_lent = isinstance(operand, np.ndarray) and not operand.flags.writeable
    return operand.copy() if is_lent else operand
