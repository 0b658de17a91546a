"""Runs a scheduler with guard pages around its operands and its result."""

import numpy as np

from conv_cases import guarded, guarded_buffers
from daphne_kernels.simd.schedule.builder import Schedule


def run_scheduler(kernel, unit, *operands):
    results = []
    for at_end in (True, False):
        given = [
            guarded(each, at_end) if type(each) is np.ndarray and each.flags.c_contiguous else each
            for each in operands
        ]
        with guarded_buffers(unit, at_end):
            schedule = Schedule(is_forced=True)
            buffers = [schedule.given(each) if type(each) is np.ndarray else each for each in given]
            program = schedule.program(kernel.scheduler(schedule, *buffers))
            results += program.run([each for each in given if type(each) is np.ndarray])
    np.testing.assert_array_equal(*results)
    return results[0]
