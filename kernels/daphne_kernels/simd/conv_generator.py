"""Generates the direct convolution for one plan."""

from collections.abc import Sequence
from functools import partial

from daphne_kernels.simd.builder import Code, Flag, Index, Int, Pointer, Variable
from daphne_kernels.simd.conv_patches import Patch, locate, pack, unpack
from daphne_kernels.simd.conv_plan import Arguments, Plan, ceil_div
from daphne_kernels.simd.jit import ENTRY
from daphne_kernels.simd.lookahead import Lookahead
from daphne_kernels.simd.tasks import Control


def generate(plan: Plan) -> str:
    """The IR of a function whose tasks are each one block of filters over one patch."""
    return _Generator(plan).function()


class _Generator:
    def __init__(self, plan: Plan) -> None:
        split = len(Control._fields)
        self.plan = plan
        self.code = code = Code(ENTRY, split + len(Arguments._fields), plan.unit, plan.itemsize)
        self.control = Control(*code.arguments[:split])
        self.given = Arguments(*code.arguments[split:])
        self.sums = code.floats(self.control.scratch)
        self.packed = self.sums + plan.tile.filters * plan.sum_cells

    def function(self) -> str:
        code, plan = self.code, self.plan
        packed_number = Variable(code.integer(-1))
        for task in code.tasks(self.control):
            number, block = divmod(task, plan.blocks)
            patch = locate(plan, number, self.given.image_count)
            if plan.in_place:
                inputs = self._input_planes(patch, 0) + patch.left
            else:
                inputs = self.packed
                with code.when(number.differs(packed_number.value)):
                    pack(code, plan, patch, partial(self._input_planes, patch), inputs)
                    packed_number.value = number
            # A last block that is short starts early, and does not write the filters it repeats.
            own = patch.group * plan.filters + block * plan.tile.filters
            first = own.at_most((patch.group + 1) * plan.filters - plan.tile.filters)
            ahead = [self._fetch_output(patch, first)]
            if plan.adjacent:
                ahead.append(
                    self._fetch_input(locate(plan, number + 1, self.given.image_count), block)
                )
            self._sum_block(patch, inputs, first, ahead)
            for f in code.range(own, first + plan.tile.filters):
                sums, bias = self.sums + (f - first) * plan.sum_cells, code.floats(self.given.bias)
                unpack(code, plan, patch, sums, bias + f, self._output_corner(patch, f))
        return str(code.module)

    def _sum_block(
        self, patch: Patch, inputs: Pointer, first: Int, ahead: Sequence[Lookahead]
    ) -> None:
        """The sums over a patch of the block of filters from `first` on."""
        code, plan, terms = self.code, self.plan, self.plan.geometry.filter_cells
        weights = code.floats(self.given.filters) + first * terms
        last_row = (patch.images - 1) * plan.columns.pitch + patch.columns
        cells = (patch.rows - 1) * plan.pitch + last_row
        # Scratch memory may be read up to the end of a vector, but the caller's may not.
        readable = cells if plan.in_place else cells + (code.lanes - 1)
        tile_cells = plan.tile.vectors * code.lanes
        tiled = readable // tile_cells * tile_cells
        for chunk in code.range(0, terms, plan.chunk):
            for cell in code.range(0, tiled, tile_cells):
                self._sum_tile(inputs, weights, chunk, cell, plan.tile.vectors, ahead=ahead)
            for cell in code.range(tiled, cells, code.lanes):
                mask = code.lanes_between(0, cells - cell) if plan.in_place else None
                self._sum_tile(inputs, weights, chunk, cell, 1, mask=mask)

    def _sum_tile(
        self,
        inputs: Pointer,
        weights: Pointer,
        chunk: Int,
        cell: Int,
        vectors: int,
        ahead: Sequence[Lookahead] = (),
        mask: Flag | None = None,
    ) -> None:
        """One chunk of terms for a block of filters x some vectors of outputs, in registers."""
        code, plan, terms = self.code, self.plan, self.plan.geometry.filter_cells
        inputs, offsets = inputs + cell, code.integers(self.given.offsets)
        places = [(f, v) for f in range(plan.tile.filters) for v in range(vectors)]
        held = {place: Variable(code.zeros()) for place in places}
        for term in code.range(chunk, (chunk + plan.chunk).at_most(terms)):
            under_tap, tap_weights = inputs + (offsets + term).integer(), weights + term
            seen = [(under_tap + v * code.lanes).load(mask=mask) for v in range(vectors)]
            for lookahead in ahead:
                lookahead.advance()
            for f in range(plan.tile.filters):
                weight = (tap_weights + f * terms).broadcast()
                for v in range(vectors):
                    held[f, v].value = held[f, v].value.plus_product(seen[v], weight)

        sums = self.sums + cell
        totals = {(f, v): sums + (f * plan.sum_cells + v * code.lanes) for f, v in places}
        if plan.chunk < terms:
            with code.when(chunk > 0):
                for place in places:
                    held[place].value += totals[place].load()
        for place in places:
            totals[place].store(held[place].value)

    def _input_planes(self, patch: Patch, nth: Index) -> Pointer:
        given, geometry = self.given, self.plan.geometry
        address = given.images + (patch.image + nth) * given.image_step
        image = self.code.floats(address, None if self.plan.adjacent else given.cell_step)
        return image + patch.group * (geometry.input_cells // geometry.groups)

    def _output_corner(self, patch: Patch, f: Int) -> Pointer:
        geometry = self.plan.geometry
        row = (patch.image * geometry.filters + f) * geometry.height.out + patch.top
        return self.code.floats(self.given.result) + (row * geometry.width.out + patch.left)

    def _fetch_input(self, patch: Patch, block: Int) -> Lookahead:
        """This block's share of the channels under a patch that is yet to be packed."""
        plan, height, width = self.plan, self.plan.rows.axis, self.plan.columns.axis
        plane, channels = height.size * width.size, ceil_div(plan.channels, plan.blocks)
        rows, columns = min(plan.rows.reach, height.size), min(plan.columns.reach, width.size)
        top = (patch.top * height.stride - height.padding).at_least(0)
        left = (patch.left * width.stride - width.padding).at_least(0)
        start = self._input_planes(patch, 0) + (
            block * (channels * plane) + top * width.size + left
        )
        return Lookahead(start, channels, (rows - 1) * width.size + columns, plane, plan.steps)

    def _fetch_output(self, patch: Patch, first: Int) -> Lookahead:
        plan, height, width = self.plan, self.plan.rows.axis, self.plan.columns.axis
        start, plane = self._output_corner(patch, first), height.out * width.out
        length = (plan.rows.outputs - 1) * width.out + plan.columns.outputs
        return Lookahead(start, plan.tile.filters, length, plane, plan.steps)
