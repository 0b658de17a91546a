"""Generates the transform of a patch's input."""

from daphne_kernels.simd.codegen.builder import Flag, Int, Pointer, Variable, Vector
from daphne_kernels.simd.codegen.lanewise import where
from daphne_kernels.simd.conv.winograd.channels_last.frame import Frame, within
from daphne_kernels.simd.conv.winograd.channels_last.guard import Guard
from daphne_kernels.simd.conv.winograd.channels_last.plan import TilePlace
from daphne_kernels.simd.conv.winograd.combining import combine, load_spaced, store_spaced
from daphne_kernels.simd.conv.winograd.guard import added


class InputTransform:
    """It goes through runs of adjoining channels: the chunks, or the rows of a folded pixel."""

    def __init__(self, frame: Frame, guard: Guard) -> None:
        self.frame, self.guard, self.code, self.plan = frame, guard, frame.code, frame.plan

    def patch(self, tiles: Int) -> None:
        frame, code, plan, sizes = self.frame, self.code, self.plan, self.frame.sizes
        chunks = (frame.depth + (plan.chunk - 1)) // plan.chunk
        self.guard.inputs.forget()
        for tile in code.range(0, tiles):
            place, all_cells = frame.place(tile), Variable(code.zeros())
            self.guard.start_tile(place)
            target = frame.inputs + tile * plan.chunk
            if plan.phases > 1:
                length = sizes.channels * plan.across.fold
                for run in code.range(0, plan.down.fold):
                    self._down(place, place.top + run, code.integer(0), length, all_cells)
                    self._across(length, target + run * length)
            else:
                for run in code.range(0, chunks):
                    length = (sizes.channels - run * plan.chunk).at_most(plan.chunk)
                    self._down(place, place.top, run * plan.chunk, length, all_cells)
                    self._across(length, target + run * plan.products * sizes.input_pitch)
            self.guard.check_windows(tile, place, all_cells.value)
        # Tiles that only fill the last registers must not hold leftovers, which may be slow.
        filled = frame.filled(tiles)
        with code.when(filled > tiles):
            for nth in code.range(0, chunks * plan.products):
                rest = frame.inputs + (nth * sizes.input_pitch + tiles * plan.chunk)
                rest.clear((filled - tiles) * plan.chunk)

    def _down(
        self,
        place: TilePlace[Int],
        top: Int,
        channel: Int,
        length: Int,
        all_cells: Variable[Vector],
    ) -> None:
        frame, code, plan, sizes = self.frame, self.code, self.plan, self.frame.sizes
        down, across = plan.down, plan.across
        spacing, row_cells = down.dilation * down.fold, sizes.width * sizes.channels
        for column in code.range(0, across.matrices.cells):
            x = place.left + column * (across.dilation * across.fold)
            corner = frame.pixel(place.image, top, x) + channel
            height = within(x + (across.fold - 1), sizes.width + (across.fold - 1)).select(
                sizes.height, 0
            )
            rows = [
                (corner + row_cells * nth).where(within(top + nth, height), frame.regions.zeros)
                for nth in range(0, down.matrices.cells * spacing, spacing)
            ]
            rows = [row.pinned() for row in rows]
            energies = [Variable(code.zeros()) for _ in rows]
            if plan.phases == 1:
                self._column(column, x, rows, length, energies, plan.masks_channels)
            else:  # masked loads are slow, and needed only at the ends of the image's rows
                is_near_end = ~within(x * sizes.channels, row_cells - length - code.lanes)
                with code.either(is_near_end) as branches:
                    for branch, masks_loads in zip(branches, (True, False), strict=True):
                        with branch:
                            self._column(column, x, rows, length, energies, masks_loads)
            self.guard.add_column(column, [energy.value for energy in energies])
            all_cells.value += added(energy.value for energy in energies)

    def _column(
        self,
        column: Int,
        x: Int,
        rows: list[Pointer],
        length: Int,
        energies: list[Variable[Vector]],
        masks_loads: bool,
    ) -> None:
        frame, code, plan, across = self.frame, self.code, self.plan, self.plan.across
        to_next_tile = frame.sizes.channels * (across.matrices.results * across.stride)
        for at in code.range(0, length, code.lanes):
            inside = self._inside(x, at, length)
            cells = [
                (row + at).load(mask=inside)
                if masks_loads
                else where(inside, (row + at).load(), code.zeros())
                for row in rows
            ]
            for row, energy, each in zip(rows, energies, cells, strict=True):
                energy.add_product(each, each)
                if plan.phases == 1:
                    (row + (at + to_next_tile)).prefetch()
            target = frame.regions.halfway + (column * plan.chunk + at)
            products = combine(code, plan.down.matrices.inputs, cells)
            store_spaced(target, across.matrices.cells * plan.chunk, products)

    def _inside(self, x: Int, at: Int, length: Int) -> Flag | None:
        """The lanes that belong to the run and are not padding."""
        code, sizes = self.code, self.frame.sizes
        if self.plan.phases > 1:
            stop = ((sizes.width - x) * sizes.channels).at_most(length)
            return code.lanes_between((0 - x) * sizes.channels - at, stop - at)
        return code.lanes_between(0, length - at) if self.plan.masks_channels else None

    def _across(self, length: Int, target: Pointer) -> None:
        frame, code, plan = self.frame, self.code, self.plan
        across, pitch = plan.across.matrices, frame.sizes.input_pitch
        for nth in code.range(0, plan.down.matrices.products):
            source = frame.regions.halfway + nth * (across.cells * plan.chunk)
            row = target + nth * across.products * pitch
            for at in code.range(0, length, code.lanes):
                cells = load_spaced(source + at, across.cells, plan.chunk)
                store_spaced(row + at, pitch, combine(code, across.inputs, cells))
