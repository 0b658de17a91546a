"""Generates copies between planes, which lie apart, and vectors with a lane for each plane."""

from collections.abc import Sequence

from daphne_kernels.simd.codegen.builder import Code, Flag, Index, Int, Pointer, Vector

_PART_BYTES = 16  # shuffles are cheapest inside such a part of a vector, or of whole parts


def transposed(code: Code, rows: Sequence[Vector]) -> list[Vector]:
    """The columns of a square of vectors."""
    lanes, part = code.lanes, _PART_BYTES // code.itemsize
    vectors = _within_parts(code, rows)
    even_parts = [lane // part * 2 * part + lane % part for lane in range(lanes)]
    for _ in range((lanes // part).bit_length() - 1):
        vectors = [
            vectors[first + nth].pick(
                [lane + odd for lane in even_parts], vectors[first + nth + part]
            )
            for odd in (0, part)
            for first in range(0, lanes, 2 * part)
            for nth in range(part)
        ]
    return vectors


def columns(code: Code, rows: Sequence[Pointer], mask: Flag | None = None) -> list[Vector]:
    """The same, of a square in memory. Loading vectors in halves spares the dearest shuffle."""
    lanes, part = code.lanes, _PART_BYTES // code.itemsize
    if mask is not None or lanes != 2 * part:
        return transposed(code, [row.load(mask=mask) for row in rows])
    joined = [
        (upper + half).load(part).pick(range(lanes), (lower + half).load(part))
        for half in (0, part)
        for upper, lower in zip(rows[:part], rows[part:], strict=True)
    ]
    return _within_parts(code, joined)


def _within_parts(code: Code, rows: Sequence[Vector]) -> list[Vector]:
    """Transposes each of the small squares that the parts of neighbouring rows form."""
    lanes, part = code.lanes, _PART_BYTES // code.itemsize
    vectors = list(rows)
    zipped = [lane // part * part + lane % part // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(part.bit_length() - 1):
        vectors = [
            vectors[first + nth].pick(
                [lane + half for lane in zipped], vectors[first + nth + part // 2]
            )
            for first in range(0, lanes, part)
            for nth in range(part // 2)
            for half in (0, part // 2)
        ]
    return vectors


def planes(code: Code, first: Int, count: int) -> list[Index]:
    """For each lane, how many planes it is past `first`. The last of `count` planes repeats."""
    if count < code.lanes or count % code.lanes == 0:
        return [min(lane, count - 1) for lane in range(code.lanes)]
    last = count - 1 - first
    return [last.at_most(lane) for lane in range(code.lanes)]


def gather(
    code: Code, source: Pointer, offsets: Sequence[Index], length: int, target: Pointer
) -> None:
    """Write `length` vectors, whose lanes come from runs of cells that start at the offsets."""
    lanes, most = code.lanes, min(length, code.lanes)
    if not isinstance(source.step, int):
        for cell in code.range(0, length):
            for lane, offset in enumerate(offsets):
                (target + (cell * lanes + lane)).store((source + (cell + offset)).load(1))
        return
    mask = code.lanes_between(0, length) if length < lanes else None
    for start in code.unrolled(0, length, lanes, most=1):
        at = start.at_most(length - most)  # the last square overlaps, rather than overruns
        row, column = (source + at).pinned(), (target + at * lanes).pinned()
        square = columns(code, [row + offset for offset in offsets], mask)
        for nth, vector in enumerate(square[:most]):
            (column + nth * lanes).store(vector)


def scatter(
    code: Code,
    source: Pointer,
    length: Index,
    shortest: int,
    target: Pointer,
    offsets: Sequence[Index],
    biases: Sequence[Pointer] = (),
) -> None:
    """The reverse of `gather`, plus any bias for each run. It may read a square too much."""
    lanes, length = code.lanes, code.integer(length)
    mask = code.lanes_between(0, length) if shortest < lanes else None
    for start in code.range(0, length, lanes):
        at = start.at_most(length - lanes).at_least(0)
        row, column = (target + at).pinned(), (source + at * lanes).pinned()
        square = columns(code, [column + nth * lanes for nth in range(lanes)])
        for lane, (offset, cells) in enumerate(zip(offsets, square, strict=True)):
            (row + offset).store(cells + biases[lane].broadcast() if biases else cells, mask)
