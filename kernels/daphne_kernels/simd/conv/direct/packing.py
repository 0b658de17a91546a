"""Generates the code that moves a patch of a convolution between its arrays and scratch memory."""

from daphne_kernels.simd.codegen.builder import Code, Index, Int, Pointer, Vector
from daphne_kernels.simd.conv.direct.plan import DirectPlan
from daphne_kernels.simd.conv.packing import UNROLLED_ROW_VECTORS, WIDEST_SHUFFLED_STRIDE
from daphne_kernels.simd.conv.patches import ImagePlanes, Patch, each_image


def patch_cells(plan: DirectPlan, patch: Patch) -> Int:
    """From a patch's first output to its last, with the gaps between rows."""
    last_row = (patch.images - 1) * plan.columns.pitch + patch.columns
    return (patch.rows - 1) * plan.pitch + last_row


def pack(
    plan: DirectPlan, patch: Patch, planes: ImagePlanes, packed: Pointer, spare: Pointer
) -> None:
    """Copy the input under a patch.

    Rows are written in the order in which they lie, as each one's last vector overruns it. A
    streamed plan's planes pass through `spare` on the way.
    """
    code, rows, columns = packed.code, plan.rows, plan.columns
    height, width, phases = rows.axis, columns.axis, rows.phases * columns.phases
    if plan.streamed:  # leftovers in the last vector might be subnormal, which is slow
        (spare + patch_cells(plan, patch)).store(code.zeros())
    for channel in code.range(0, plan.problem.channels):
        for phase in code.unrolled(0, phases, most=1):
            row_phase, column_phase = divmod(phase, columns.phases)
            top = patch.top * height.stride + row_phase * height.dilation - height.padding
            left = patch.left * width.stride + column_phase * width.dilation - width.padding
            place = packed + (channel * phases + phase) * plan.plane_cells
            copy = spare if plan.streamed else place
            for row in code.range(0, patch.rows + rows.halo):
                y = top + row * height.stride
                for image in each_image(code, plan, patch):
                    source = planes(image) + (channel * height.size + y) * width.size
                    target = copy + (row * plan.pitch + image * columns.pitch)
                    with code.either(y.within(height.size)) as (in_image, in_padding):
                        with in_image:
                            _pack_row(code, plan, source, left, target)
                        with in_padding:
                            target.clear(columns.outputs + columns.halo)
            if plan.streamed:
                _copy_to_streams(plan, spare, patch_cells(plan, patch), place)


def _copy_to_streams(plan: DirectPlan, plane: Pointer, cells: Int, target: Pointer) -> None:
    """Hands each tile its piece of a plane."""
    for tile in plane.code.range(0, (cells + (plan.tile_cells - 1)) // plan.tile_cells):
        for cell in range(0, plan.tile_cells, plan.lanes):
            vector = (plane + (tile * plan.tile_cells + cell)).load()
            (target + (tile * plan.tile_pitch + cell)).store(vector)


def _pack_row(code: Code, plan: DirectPlan, row: Pointer, left: Int, target: Pointer) -> None:
    width, length = plan.columns.axis, plan.columns.outputs + plan.columns.halo
    lanes = code.lanes if plan.contiguous and width.stride <= WIDEST_SHUFFLED_STRIDE else 1
    span = lanes * width.stride if lanes > 1 else 1
    wanted = range(0, span, width.stride)
    for column in code.unrolled(0, length, lanes, most=UNROLLED_ROW_VECTORS // width.stride):
        x = left + column * width.stride
        with code.either(x.within(width.size - span + 1)) as (inside, at_edge):
            with inside:
                (target + column).store((row + x).load(span).pick(wanted))
            with at_edge:
                in_image = code.lanes_between(0 - x, width.size - x, span)
                (target + column).store((row + x).load(span, in_image).pick(wanted))


def unpack(
    plan: DirectPlan, patch: Patch, phase: Index, sums: Pointer, bias: Pointer, corner: Pointer
) -> None:
    """Write one filter's sums to the result, leaving out those that lie between two rows.

    They are for the rows of one stride phase, and for every phase along those rows.
    """
    code, height, width = sums.code, plan.rows.axis, plan.columns.axis
    added, rows, length = bias.broadcast(), patch.rows, patch.columns
    if plan.problem.out_phases > 1:  # the last position may have results to spare
        stride = height.out_stride
        positions = (height.results + stride - 1 - code.integer(phase)) // stride
        rows = (positions - patch.top).at_most(rows)
        length = (width.results - patch.left * width.out_stride).at_most(length * width.out_stride)
    for image in each_image(code, plan, patch):
        for row in code.range(0, rows):
            source = sums + (row * plan.pitch + image * plan.columns.pitch)
            target = corner + image * plan.problem.result_cells
            target += (row * height.out_stride + phase) * width.results
            _unpack_row(plan, source, added, target, length)


def _unpack_row(
    plan: DirectPlan, source: Pointer, added: Vector, target: Pointer, length: Int
) -> None:
    code, stride = source.code, plan.columns.axis.out_stride
    phase_cells = plan.tile.filters * plan.sum_cells
    if stride > WIDEST_SHUFFLED_STRIDE:
        for phase in code.range(0, stride):
            for x in code.range(0, (length + (stride - 1) - phase) // stride):
                cell = (source + (phase * phase_cells + x)).load(1) + added.pick([0])
                (target + (x * stride + phase)).store(cell)
        return

    def results(x: Int) -> Vector:
        at = source + x // stride
        return _interleaved([(at + phase * phase_cells).load() + added for phase in range(stride)])

    span = stride * code.lanes
    whole = length // span * span
    for x in code.range(0, whole, span):
        (target + x).store(results(x))
    with code.when(whole < length):
        (target + whole).store(results(whole), code.lanes_between(0, length - whole, span))


def _interleaved(vectors: list[Vector]) -> Vector:
    """One long vector: the first lane of each of up to four, then the second, and so on."""
    if len(vectors) == 1:
        return vectors[0]
    lanes = vectors[0].code.lanes
    order = [nth * lanes + lane for lane in range(lanes) for nth in range(len(vectors))]
    if len(vectors) == 2:
        return vectors[0].pick(order, vectors[1])
    both = range(2 * lanes)
    return vectors[0].pick(both, vectors[1]).pick(order, vectors[2].pick(both, vectors[-1]))
