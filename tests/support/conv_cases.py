"""Geometries, operands and the oracle for the tests of convolutions and their data gradients."""

import contextlib
import ctypes
import mmap
import re
import sys
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import threadpoolctl
from hypothesis import strategies as st

from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d, conv2d_backward_data
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.launch import convolve
from daphne_kernels.simd.runtime import tasks
from daphne_kernels.simd.runtime.generated import GeneratedKernel
from daphne_kernels.system import buffers, threads

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}
each_type = pytest.mark.parametrize("dtype", list(TOLERANCE))
each_unit = pytest.mark.parametrize("unit", units.runnable(), ids=lambda unit: unit.name)
# AVX-512's plans, compiled to narrower instructions, so that any machine tests their logic.
_WIDE = [
    units.AVX512._replace(
        name=f"wide-{unit.name}", architecture=unit.architecture, llvm_features=unit.llvm_features
    )
    for unit in units.runnable()[:1]
    if unit != units.AVX512
]
each_width = pytest.mark.parametrize(
    "unit", [*units.runnable(), *_WIDE], ids=lambda unit: unit.name
)
each_way = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
needs_guards = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
dtypes = st.sampled_from(list(TOLERANCE))
# The oracles' products are too small for BLAS's threads to pay.
on_one_thread = threadpoolctl.ThreadpoolController().wrap(limits=1)


def shape(channels, filters, height, width, groups=1):
    """Each axis is (size, window, stride, padding, dilation), or a prefix of that."""
    return ConvGeometry(channels, filters, Axis("height", *height), Axis("width", *width), groups)


@st.composite
def axes(draw, longest, dilations):
    window, stride = draw(st.integers(1, 5)), draw(st.sampled_from([1, 1, 1, 2, 2, 3, 4, 6]))
    padding, dilation = draw(st.integers(0, 4)), draw(st.sampled_from(dilations))
    least = max(1, (window - 1) * dilation + 1 - 2 * padding)
    return least + draw(st.integers(0, longest)), window, stride, padding, dilation


@st.composite
def geometries(draw, planes=19, dilations=(1, 1, 2, 3)):
    groups = draw(st.integers(1, 3))
    channels, filters = (groups * draw(st.integers(1, planes)) for _ in range(2))
    height, width = draw(axes(12, dilations)), draw(axes(70, dilations))
    if draw(st.sampled_from([False, False, False, True])):  # pointwise
        height, width = (height[0], 1), (width[0], 1)
    return shape(channels, filters, height, width, groups)


class Case(NamedTuple):
    images: np.ndarray
    filters: np.ndarray
    bias: np.ndarray | None
    geometry: ConvGeometry
    backward: bool

    @classmethod
    def random(cls, geometry, backward, dtype=np.float32, images=2, biased=True):
        normal = np.random.default_rng(0).standard_normal
        return cls(
            normal((images, geometry.output_cells if backward else geometry.input_cells), dtype),
            normal((geometry.filters, geometry.filter_cells), dtype),
            normal(geometry.channels if backward else geometry.filters, dtype) if biased else None,
            geometry,
            backward,
        )

    @property
    def operation(self):
        return conv2d_backward_data if self.backward else conv2d

    def map(self, change):
        return Case(*(array if array is None else change(array) for array in self[:3]), *self[3:])

    def run(self, kernel=None):
        return self.operation(*self[:4], hint=kernel)

    def check(self, kernel=None):
        self.assert_right(self.run(kernel))

    def assert_right(self, result, terms_cancel=False):
        expected = self.plain_loops()
        assert (result.shape, result.dtype) == (expected.shape, self.images.dtype)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(result[~finite], expected[~finite])
        scale = self.map(np.abs).plain_loops() if terms_cancel else expected
        unit = np.abs(scale[finite]).max(initial=0) or 1  # so that no square overflows
        error = np.linalg.norm((result[finite] - expected[finite]) / unit)
        assert error <= TOLERANCE[result.dtype.type] * np.linalg.norm(scale[finite] / unit)

    @on_one_thread
    def plain_loops(self):
        """The definition, in f64, a tap at a time."""
        geometry, count = self.geometry, len(self.images)
        h, w, groups = geometry.height, geometry.width, geometry.groups
        k = self.filters.astype(np.float64)
        k = k.reshape(groups, len(k) // groups, -1, h.window, w.window)
        # One more row and column, which index -1 finds, stand for all the padding.
        x = np.zeros((count, groups, k.shape[2], h.size + 1, w.size + 1))
        y = np.zeros((count, groups, k.shape[1], h.out, w.out))
        inside = x[..., :-1, :-1]
        given, result = (y, inside) if self.backward else (inside, y)
        given[...] = self.images.reshape(given.shape)
        with np.errstate(all="ignore"):
            for r, s, read in taps(geometry):
                if self.backward:
                    x[read] += _mixed(k[..., r, s].mT, y)
                else:
                    y += _mixed(k[..., r, s], x[read])
            if self.bias is not None:
                result += self.bias.reshape(groups, -1, 1, 1)
        return result.reshape(count, -1)


def taps(geometry):
    """Each tap's row and column, and the index of the cells that it reads: -1 in the padding."""
    for (r, rows), (s, columns) in product(_taps(geometry.height), _taps(geometry.width)):
        yield r, s, np.s_[..., rows[:, None], columns]


def _taps(axis):
    last = axis.size + axis.padding - 1 - (axis.window - 1) * axis.dilation
    starts = np.array(range(-axis.padding, last + 1, axis.stride))
    cells = [starts + tap * axis.dilation for tap in range(axis.window)]
    return enumerate(np.where((at >= 0) & (at < axis.size), at, -1) for at in cells)


def _mixed(weights, planes):
    """In each group, a weighted sum of the planes for each row of the weights."""
    sums = weights.copy() @ planes.reshape(*planes.shape[:3], -1)
    return sums.reshape(*sums.shape[:3], *planes.shape[3:])


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def record_field(array):
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@contextlib.contextmanager
def capped(unit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(units.CAP_VARIABLE, unit.name)
        yield


def spilled_sums(plan, products):
    """How often the innermost loops with so many multiply-adds store a vector on the stack."""
    from daphne_kernels.simd.runtime import compiler

    assembly = compiler.assembly(GeneratedKernel(plan).source(), plan.unit)
    loops = re.findall(r"\n(\.LBB\S+):\n((?:\t[^j].*\n)+?)\tj\w+\t\1\n", assembly)
    bodies = [body for _, body in loops if body.count("vfmadd") in products and "vadd" not in body]
    assert bodies
    return sum(len(re.findall(r"%[yz]mm\d+, -?\d*\(%rsp\)", body)) for body in bodies)


def guarded(array, at_end):
    """A copy with unreadable memory right after its last byte, or right before its first."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (pages[: mmap.PAGESIZE], pages[-mmap.PAGESIZE :]):
        start, length = ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.nbytes)
        assert ctypes.CDLL(None).mprotect(start, length, 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guarded_buffers(unit, at_end):
    """Kernels run on this unit and one thread. Their results and scratch memory have guards."""

    def blank(size, dtype):
        return guarded(np.full(size, np.nan if dtype.kind == "f" else 255, dtype), at_end)

    def scratch(_, size):
        space = guarded(np.full(size, 255, np.uint8), at_end)  # NaN, until it is written
        return space, space.ctypes.data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(units, "host", lambda: unit)
        patch.setattr(threads, "count", lambda: 1)
        patch.setattr(tasks._Scratch, "at_least", scratch)
        patch.setattr(buffers, "empty", blank)
        yield


def run_guarded(plan, case, table):
    """Run the plan with guard pages around every buffer. Gives the table and the result."""
    kernel = GeneratedKernel(plan)
    blank = np.full((len(case.images), plan.problem.result_cells), np.nan, case.images.dtype)
    results = []
    for at_end in (True, False):
        arrays = [guarded(array, at_end) for array in (*case[:3], table, blank)]
        with guarded_buffers(plan.unit, at_end):
            convolve(kernel, *arrays)
        results.append(arrays[-1])
    np.testing.assert_array_equal(*results)
    return arrays[-2:]
