"""Generates the direct convolution for one plan."""

from typing import NamedTuple

from daphne_kernels.simd.builder import Code, Int, Pointer, Variable
from daphne_kernels.simd.conv_plan import Arguments, Plan
from daphne_kernels.simd.jit import ENTRY
from daphne_kernels.simd.tasks import Control

_WIDEST_SHUFFLED_STRIDE = 4


class Patch(NamedTuple):
    """A rectangle of the outputs of one group of one image."""

    image: Int
    group: Int
    top: Int
    left: Int
    rows: Int
    columns: Int


def generate(plan: Plan) -> str:
    """The IR of a function whose tasks are one patch each, times some blocks of filters."""
    split = len(Control._fields)
    code = Code(ENTRY, split + len(Arguments._fields), plan.unit, plan.itemsize)
    control, given = Control(*code.arguments[:split]), Arguments(*code.arguments[split:])
    sums = code.floats(control.scratch)
    packed = sums + plan.tile.filters * plan.sum_cells
    tasks_per_patch = (given.blocks_per_task + (plan.blocks - 1)) // given.blocks_per_task
    packed_number = Variable(code.integer(-1))

    for task in code.tasks(control):
        number, part = divmod(task, tasks_per_patch)
        patch = _locate(plan, number)
        with code.when(number.differs(packed_number.value)):
            pack(code, plan, patch, _first_plane(code, plan, given, patch), packed)
            packed_number.value = number
        first = part * given.blocks_per_task
        for block in code.range(first, (first + given.blocks_per_task).at_most(plan.blocks)):
            _convolve_block(code, plan, given, patch, block, packed, sums)
    return str(code.module)


def _locate(plan: Plan, number: Int) -> Patch:
    rest, strip = divmod(number, plan.columns.count)
    rest, band = divmod(rest, plan.rows.count)
    image, group = divmod(rest, plan.geometry.groups)
    top, left = band * plan.rows.outputs, strip * plan.columns.outputs
    rows = (plan.rows.axis.out - top).at_most(plan.rows.outputs)
    columns = (plan.columns.axis.out - left).at_most(plan.columns.outputs)
    return Patch(image, group, top, left, rows, columns)


def _first_plane(code: Code, plan: Plan, given: Arguments[Int], patch: Patch) -> Pointer:
    address = given.images + patch.image * given.image_step
    image = code.floats(address, None if plan.adjacent else given.cell_step)
    return image + patch.group * (plan.geometry.input_cells // plan.geometry.groups)


def pack(code: Code, plan: Plan, patch: Patch, planes: Pointer, packed: Pointer) -> None:
    """Copy the input under a patch. Rows go in order, as each one's last vector overruns it."""
    rows, columns = plan.rows, plan.columns
    height, width = rows.axis, columns.axis
    for channel in code.range(0, plan.channels):
        plane = planes + channel * (height.size * width.size)
        for phase in code.range(0, rows.phases * columns.phases):
            row_phase, column_phase = divmod(phase, columns.phases)
            top = patch.top * height.stride + row_phase * height.dilation - height.padding
            left = patch.left * width.stride + column_phase * width.dilation - width.padding
            copy = packed + (channel * (rows.phases * columns.phases) + phase) * plan.plane_cells
            for row in code.range(0, patch.rows + rows.halo):
                y, target = top + row * height.stride, copy + row * columns.pitch
                with code.either(y.within(height.size)) as (in_image, in_padding):
                    with in_image:
                        _pack_row(code, plan, plane + y * width.size, left, target)
                    with in_padding:
                        for x in code.range(0, columns.outputs + columns.halo, code.lanes):
                            (target + x).store(code.zeros())


def _pack_row(code: Code, plan: Plan, row: Pointer, left: Int, target: Pointer) -> None:
    width = plan.columns.axis
    lanes = code.lanes if plan.adjacent and width.stride <= _WIDEST_SHUFFLED_STRIDE else 1
    span = lanes * width.stride if lanes > 1 else 1
    wanted = range(0, span, width.stride)
    for column in code.range(0, plan.columns.outputs + plan.columns.halo, lanes):
        x = left + column * width.stride
        with code.either(x.within(width.size - span + 1)) as (inside, at_edge):
            with inside:
                (target + column).store((row + x).load(span).pick(wanted))
            with at_edge:
                in_image = code.lanes_between(0 - x, width.size - x, span)
                (target + column).store((row + x).load(span, in_image).pick(wanted))


def _convolve_block(
    code: Code,
    plan: Plan,
    given: Arguments[Int],
    patch: Patch,
    block: Int,
    packed: Pointer,
    sums: Pointer,
) -> None:
    """One block of filters over one packed patch."""
    terms, tile = plan.geometry.filter_cells, plan.tile
    # A last block that is short starts early instead, and its repeated filters are not written.
    own = patch.group * plan.filters + block * tile.filters
    first = own.at_most((patch.group + 1) * plan.filters - tile.filters)
    weights, offsets = code.floats(given.filters) + first * terms, code.integers(given.offsets)
    cells = (patch.rows - 1) * plan.columns.pitch + patch.columns
    tile_cells = tile.vectors * code.lanes
    tiled = (cells + (code.lanes - 1)) // tile_cells * tile_cells

    for chunk in code.range(0, terms, plan.chunk):
        for vectors, start, stop in ((tile.vectors, code.integer(0), tiled), (1, tiled, cells)):
            for cell in code.range(start, stop, vectors * code.lanes):
                multiply(code, plan, vectors, chunk, weights, offsets, packed + cell, sums + cell)

    height, width = plan.rows.axis, plan.columns.axis
    for f in code.range(own, first + tile.filters):
        plane = (patch.image * plan.geometry.filters + f) * height.out
        corner = code.floats(given.result) + ((plane + patch.top) * width.out + patch.left)
        bias = code.floats(given.bias) + f
        _unpack(code, plan, patch, sums + (f - first) * plan.sum_cells, bias, corner)


def multiply(
    code: Code,
    plan: Plan,
    vectors: int,
    chunk: Int,
    weights: Pointer,
    offsets: Pointer,
    inputs: Pointer,
    sums: Pointer,
) -> None:
    """Add up one chunk of terms for a tile of filters x vectors, in registers."""
    terms = plan.geometry.filter_cells
    places = [(f, v) for f in range(plan.tile.filters) for v in range(vectors)]
    held = {place: Variable(code.zeros()) for place in places}
    for term in code.range(chunk, (chunk + plan.chunk).at_most(terms)):
        seen, column = inputs + (offsets + term).integer(), weights + term
        cells = [(seen + v * code.lanes).load() for v in range(vectors)]
        for f in range(plan.tile.filters):
            weight = (column + f * terms).broadcast()
            for v in range(vectors):
                held[f, v].value = held[f, v].value.plus_product(cells[v], weight)

    homes = {(f, v): sums + (f * plan.sum_cells + v * code.lanes) for f, v in places}
    if plan.chunk < terms:
        with code.when(chunk > 0):
            for place in places:
                held[place].value += homes[place].load()
    for place in places:
        homes[place].store(held[place].value)


def _unpack(
    code: Code, plan: Plan, patch: Patch, sums: Pointer, bias: Pointer, corner: Pointer
) -> None:
    """Write one filter's sums to the result, leaving out those that lie between two rows."""
    added = bias.broadcast()
    whole = patch.columns // code.lanes * code.lanes
    rest = code.lanes_between(0, patch.columns - whole)
    for row in code.range(0, patch.rows):
        source, target = sums + row * plan.columns.pitch, corner + row * plan.columns.axis.out
        for x in code.range(0, whole, code.lanes):
            (target + x).store((source + x).load() + added)
        with code.when(whole < patch.columns):
            (target + whole).store((source + whole).load() + added, rest)
