"""The room that strings take, of which a matrix's size says nothing."""

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array
from daphne_kernels.system import memory

MAX_CHARACTERS = 1 << 30
_HEADER_BYTES = 56  # of a Python string
_WIDEST_CHARACTER = 4  # one such character makes Python hold all of a string's that way


def require_room_for_text(what: str, count: int, *operands: Array) -> None:
    """Refuse `count` new strings, each made of one cell of every operand, if they cannot fit."""
    if not count:
        return
    if count == 1:
        characters = longest = sum(len(cells.item()) for cells in operands)
    else:
        lengths = [np.fromiter(map(len, cells.flat), np.int64, cells.size) for cells in operands]
        characters = sum(int(each.sum()) * (count // each.size) for each in lengths)
        longest = sum(int(each.max()) for each in lengths)
    if longest > MAX_CHARACTERS:
        message = f"{what} would have {longest:,} characters; the limit is {MAX_CHARACTERS:,}"
        raise KernelError("too-large", message)
    size = count * _HEADER_BYTES + characters * _WIDEST_CHARACTER
    if size > memory.UNCHECKED_BYTES:
        if all(all(map(str.isascii, cells.flat)) for cells in operands):
            size = count * _HEADER_BYTES + characters
        memory.require(size, what)
