"""Runs our CUDA kernels beside the reference: emulated, or on a GPU if DAPHPY_TEST_DEVICE=cuda."""

import importlib
import os

import numpy as np
import pytest

from conv_cases import TOLERANCE
from cuda import emulator
from daphne_kernels.cuda import networks
from script_cases import cuda_device

ON_GPU = os.environ.get("DAPHPY_TEST_DEVICE") == "cuda"
cupy = importlib.import_module("cupy" if ON_GPU else "cuda.fake_cupy")
needs_kernels = pytest.mark.skipif(not (ON_GPU or emulator.AVAILABLE), reason="needs g++")


def on_device(operation, *operands, hint=None, layout=lambda array: array):
    """The results, as host arrays. No plan is kept from call to call."""
    given = [layout(cupy.asarray(x)) if isinstance(x, np.ndarray) else x for x in operands]
    with cuda_device():
        found = networks.operations(cupy)[operation](*given, hint=hint)
    results = [each.get() for each in _tuple(found)]
    for before, after in zip(operands, given, strict=True):
        if isinstance(before, np.ndarray):
            assert after.get().tobytes() == before.tobytes(), "an operand was written"
    return results


def reference(operation, *operands, change=lambda array: array):
    wide = [change(x.astype(np.float64)) if isinstance(x, np.ndarray) else x for x in operands]
    with np.errstate(all="ignore"):
        return _tuple(operation.reference(*wide))


def check(operation, *operands, linear=False, **options):
    """The terms of a `linear` operation may cancel, so its error is set against their sizes."""
    dtype, wanted = operands[0].dtype, reference(operation, *operands)
    scales = reference(operation, *operands, change=np.abs) if linear else wanted
    results = on_device(operation, *operands, **options)
    for result, expected, scale in zip(results, wanted, scales, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, dtype)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(result[~finite], expected[~finite])
        error = np.linalg.norm(result[finite] - expected[finite])
        assert error <= TOLERANCE[dtype.type] * np.linalg.norm(scale[finite])


def poison(array, rng):
    array.flat[rng.integers(array.size, size=3)] = rng.choice([np.inf, -np.inf, np.nan], 3)


def column_major(array):
    return cupy.asfortranarray(array)


def spaced_out(array):
    wide = cupy.empty((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)
    wide[..., ::-2] = array
    return wide[..., ::-2]


each_layout = pytest.mark.parametrize("layout", [column_major, spaced_out])


def _tuple(results):
    return results if isinstance(results, tuple) else (results,)
