"""Launches that follow one another with no return to Python and no thread put to sleep."""

from collections.abc import Mapping, Sequence

import numpy as np

from daphne_kernels.registry import Array
from daphne_kernels.simd.runtime import generated, standby, tasks
from daphne_kernels.simd.schedule.places import Buffer, Home
from daphne_kernels.simd.schedule.plan import MOST_ARGUMENTS, ROW, Column, SequencePlan
from daphne_kernels.simd.schedule.steps import Launch
from daphne_kernels.system import threads


class LaunchSequence:
    """`numbers` gives each home's place among the addresses that `run` takes."""

    def __init__(self, launches: Sequence[Launch], numbers: Mapping[Home, int]) -> None:
        self.kernels = [each.kernel for each in launches]  # which keep the code in memory
        self.label = launches[0].label
        self.work = sum(each.work for each in launches)
        self.most_threads = max(tasks.useful_threads(each.count, self.work) for each in launches)
        self.scratch_bytes = max(each.task.scratch_bytes for each in launches)
        self.runner = generated.for_plan(SequencePlan(launches[0].kernel.unit)).function()
        # The last row holds the position at which a thread resumes.
        table = [0] * (ROW * (len(launches) + 1))
        cells, homes, unpaused = [], [], 0.0
        for row, launch in zip(range(0, len(table), ROW), launches, strict=False):
            assert len(launch.arguments) <= MOST_ARGUMENTS
            function = standby.address_of(launch.kernel.function())
            quota = tasks.quota(launch.count, launch.work)
            control = function, launch.count, quota, launch.task.grain
            table[row + Column.FUNCTION : row + Column.ONLY_IF] = control
            unpaused += launch.work
            if unpaused > tasks.WORK_PER_CALL:
                table[row + Column.PAUSES], unpaused = 1, 0
            given = (
                (row + Column.ONLY_IF, launch.only_if or 0),
                *enumerate(launch.arguments, row + Column.ARGUMENTS),
            )
            for cell, argument in given:
                if isinstance(argument, Buffer):
                    cells.append(cell)
                    homes.append(numbers[argument.home])
                    argument = argument.offset
                table[cell] = argument
        self.table = np.array(table, np.int64)
        self.cells, self.homes = np.array(cells, np.intp), np.array(homes, np.intp)
        self.offsets = self.table[self.cells]

    def run(self, addresses: Array, keep_alive: object) -> None:
        table = self.table.copy()
        table[self.cells] = addresses[self.homes] + self.offsets
        team = min(threads.count(), self.most_threads)
        start, count = tasks.address(table), len(self.kernels)
        arguments = [start, count, start + 8 * ROW * count, tasks.shares(team), standby.GIVE_WAY, 0]
        needs = team, self.work, self.scratch_bytes, (keep_alive, table)
        tasks.share(self.runner, arguments, *needs, generated.meeting)
