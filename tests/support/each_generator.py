"""A pytest plugin that selects a few tests, and fails unless code of every generator was loaded.

It is for `make test-arm`, where each compilation takes seconds.
"""

import re
from pathlib import Path

import pytest

from daphne_kernels import simd
from daphne_kernels.simd.runtime.generated import GeneratedKernel

# The first test that matches each pattern runs.
PATTERNS = [
    "test_simd.py::test_brief_jobs",
    "test_simd.py::test_masks",
    r"test_schedule.py::test_each_launch.*300000-2\]",
    "test_schedule.py::test_a_flag_decides",
    "test_copies.py::test_permuting",
    "test_generated_products.py::test_linear_layers",
    "test_generated_products.py::test_convolutions",
    "test_generated_products.py::test_bits_depend",
    "test_generated_lines.py::test_softmax",
    "test_generated_lines.py::test_norms",
    r"test_generated_lines.py::test_attention\[",
    "test_generated_layers.py::test_channels_of_any_size",
    "test_generated_layers.py::test_pools_of_any_geometry",
    "test_windows.py::test_depthwise",
    "test_windows.py::test_pooling",
    "test_windows.py::test_a_global_mean",
    "test_training_kernels.py::test_norms",
    "test_training_kernels.py::test_resampling",
    "test_vector_math.py::test_accuracy.*exp.*float32",
    "test_vector_math.py::test_accuracy.*tanh.*float32",
    "test_vector_math.py::test_gelu",
    "test_conv_direct.py::test_any_plan",
    "test_conv_depthwise.py::test_any_plan",
    "test_conv_sparse.py::test_any_plan",
    "test_conv_winograd.py::test_any_plan",
    "test_conv_channels_last_winograd.py::test_an_epilogue",
    "test_conv_filter_plans.py::test_any_plan.*across filters",
    "test_conv_filter_plans.py::test_any_plan.*winograd",
    "test_conv_filter_plans.py::test_any_plan.*sparse input",
    "test_optimizers.py::test_the_generated_step.*adam",
    "test_hot_loops.py::test_compiled_as_evaluated",
    "test_replay.py::test_two_threads",
]

_SIMD = Path(simd.__file__).parent
# A generator's name is its plan's module with `generator` for `plan`.
_unused = {
    ".".join((simd.__name__, *path.relative_to(_SIMD).with_suffix("").parts))
    for path in _SIMD.rglob("*generator.py")
    if "\ndef generate(" in path.read_text(encoding="utf-8")
}


def pytest_collection_modifyitems(items):
    def first(pattern):
        for item in items:
            if re.search(pattern, item.nodeid):
                return item
        raise pytest.UsageError(f"no test matches {pattern}")

    items[:] = map(first, PATTERNS)


@pytest.fixture(scope="session", autouse=True)
def every_generator_is_used():
    load = GeneratedKernel._load

    def noting(kernel, build):
        _unused.discard(type(kernel.plan).__module__.removesuffix("plan") + "generator")
        return load(kernel, build)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GeneratedKernel, "_load", noting)
        yield
    assert not _unused, f"PATTERNS needs a test for each of {sorted(_unused)}"
