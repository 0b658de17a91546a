"""Generates the copying of a right factor into panels, which hold a tile's width of each term."""

from collections.abc import Callable

from daphne_kernels.simd.codegen import transpose
from daphne_kernels.simd.codegen.builder import Code, Index, Int, Pointer, TaskCode
from daphne_kernels.simd.matmul.packing_plan import PackingArguments, PackingPlan


def generate(plan: PackingPlan) -> Code:
    code = TaskCode(plan.unit, plan.itemsize, len(PackingArguments._fields))
    given, width = PackingArguments(*code.arguments), plan.vectors * code.lanes
    for panel in code.tasks():
        group, nth = divmod(panel, given.group_panels)
        first = group * given.group_columns + nth * width
        columns = (given.group_columns - nth * width).at_most(width)
        target = code.floats(given.target) + panel * given.depth * width

        def place(term: Int, target: Pointer = target) -> Pointer:
            return target + (code.integers(given.places) + term).integer() * width

        if plan.layout == "rows":
            source = given.source + first * plan.itemsize
            from_rows(source, given.step, given.terms, columns, plan.vectors, place, 0)
        else:
            source = given.source + first * given.step
            from_columns(source, given.step, given.terms, columns, plan.vectors, place, 0)
    return code


def from_rows(
    source: Int,
    step: Int,
    terms: Int,
    columns: Int,
    vectors: int,
    place: Callable[[Int], Pointer],
    panel_cells: Index,
) -> None:
    """`place` gives a term's address in the first panel. The last panel is filled with zeros."""
    code = source.code
    width = vectors * code.lanes
    whole, rest = divmod(columns, width)
    for term in code.range(0, terms):
        row, target = code.floats(source + term * step), place(term)
        for panel in code.range(0, whole):
            for nth, cells in enumerate((row + panel * width).vectors(vectors)):
                (target + panel * panel_cells + nth * code.lanes).store(cells)
    with code.when(rest > 0):
        masks = [code.lanes_between(0, rest - nth * code.lanes) for nth in range(vectors)]
        for term in code.range(0, terms):
            row = code.floats(source + term * step) + whole * width
            target = place(term) + whole * panel_cells
            for nth, mask in enumerate(masks):
                (target + nth * code.lanes).store((row + nth * code.lanes).load(mask=mask))


def from_columns(
    source: Int,
    step: Int,
    terms: Int,
    columns: Int,
    vectors: int,
    place: Callable[[Int], Pointer],
    panel_cells: Index,
) -> None:
    """The same, by transposing. The last panel is filled with the last column."""
    code = source.code
    lanes, width = code.lanes, vectors * code.lanes
    whole = terms // lanes * lanes
    for first in code.range(0, (columns + (width - 1)) // width * width, lanes):
        panel, nth = divmod(first, width)
        offset = panel * panel_cells + nth

        def column(lane: Index, first: Int = first) -> Pointer:
            return code.floats(source + (first + lane).at_most(columns - 1) * step)

        starts = [column(lane) for lane in range(lanes)]
        for term in code.range(0, whole, lanes):
            square = transpose.columns(code, [start + term for start in starts])
            for later, cells in enumerate(square):
                (place(term + later) + offset).store(cells)
        for term in code.range(whole, terms):
            for lane in code.range(0, lanes):
                (place(term) + (offset + lane)).store((column(lane) + term).load(1))
