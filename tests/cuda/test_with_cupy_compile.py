"""Every kernel compiles by the path that `cupy.RawModule` takes. It needs NVRTC, but no GPU."""

import io
import random
import re
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from cuda import fake_cupy
from cuda.test_same_results import DTYPES
from daphne_kernels.cuda import backend, fused_generator, launch, tiling
from daphne_kernels.fusion import AGGREGATES, FUSABLE, Formula, Step
from random_programs import fusion_script, outcome

cupy = pytest.importorskip("cupy")


def instantiations():
    """A template that is never instantiated is never checked, so the source gives the list."""
    kernels = re.findall(r"__global__ void\s+(TILED\(.*\)\s+)?(\w+)\(", launch.source())
    assert len(kernels) == launch.source().count("__global__")
    return [
        launch.instantiation(name, itemsize, sizes)
        for tiled, name in kernels
        for sizes in (tiling.TILES if tiled else [()])
        for itemsize in (4, 8)
    ]


class Unloaded(cupy.cuda.function.Module):
    def load(self, cubin):
        self.cubin = cubin


def compiled(source, options, arch, names=None, flag="sm", form="cubin"):
    """The module, and what ptxas says of it."""
    log = io.StringIO()
    with (
        patch.dict("os.environ", CUPY_CACHE_IN_MEMORY="1"),
        patch("cupy.cuda.function.Module", Unloaded),
        patch(
            "cupy.cuda.compiler._get_arch_for_options_for_nvrtc",
            lambda arch: (f"-arch={flag}_{arch}", form),
        ),
    ):
        module = cupy._core.core.compile_with_cache(
            source,
            (*options, "--ptxas-options=-v"),
            arch=arch,
            prepend_cupy_headers=False,
            name_expressions=names,
            log_stream=log,
        )
    assert module.cubin.startswith(b"\x7fELF") == (form == "cubin")
    assert "warning" not in log.getvalue()
    return module, log.getvalue()


@cache
def resources(arch):
    """For each instantiation, what it uses."""
    names = tuple(instantiations())
    module, log = compiled(launch.source(), launch.OPTIONS, arch, names)
    reports = dict(
        re.findall(
            rf"Compiling entry function '(\w+)' for 'sm_{arch}'(.*?registers[^\n]*)",
            log,
            re.DOTALL,
        )
    )
    figure = r"(\d+) (?:bytes )?(stack frame|spill stores|spill loads|registers|smem)"
    return {
        name: {
            what: int(count) for count, what in re.findall(figure, reports[module.mapping[name]])
        }
        for name in names
    }


@pytest.mark.parametrize("arch", ["80", "90"])
def test_every_instantiation_compiles_and_keeps_its_values_in_registers(arch):
    for name, used in resources(arch).items():
        print(f"sm_{arch} {name}: {used}")
    in_memory = {
        name: used
        for name, used in resources(arch).items()
        if used["stack frame"] or used["spill stores"] or used["spill loads"]
    }
    assert not in_memory


@pytest.mark.parametrize("arch", ["80", "90"])
def test_every_block_fits_a_processor(arch):
    for name, used in resources(arch).items():
        assert used["registers"] * launch.BLOCK <= 64 << 10, name
        assert used.get("smem", 0) <= 48 << 10, name


@pytest.mark.usefixtures("forced")
def test_the_formulas_of_random_scripts_compile(monkeypatch):
    sources = {}

    def record(self, code, options, name):
        sources[code] = options
        return lambda *arguments: None

    monkeypatch.setattr(launch.Launcher, "_compile_generated", record)
    monkeypatch.setattr(backend, "_operations", backend._operations.__wrapped__)
    with fake_cupy.installed():
        for seed in range(12):
            outcome(fusion_script(random.Random(seed)), device="cuda")
    assert len(sources) >= 8
    for number, (source, options) in enumerate(sources.items()):
        compiled(source, options, ("80", "90")[number % 2])


ON_FLOATS = {"exp", "ln", "logarithm", "sqrt", "tanh"}
UNARY = {
    *("abs", "ceil", "exp", "floor", "identity", "is_nan", "ln", "logical_not", "negative"),
    *("round", "sign", "sqrt", "square", "tanh"),
}


def every_operation(dtype):
    """A chain through each operation and cast, on two matrices and a scalar."""
    steps = [Step("operand", dtype, (position,)) for position in range(3)]
    for name in sorted((FUSABLE | {"square"}) - (set() if dtype.kind == "f" else ON_FLOATS)):
        others = () if name in UNARY else (0, 1) if name == "select" else (1,)
        steps.append(Step(name, dtype, (len(steps) - 1, *others)))
        steps.append(Step("add", dtype, (len(steps) - 1, 0)))
    for other in map(np.dtype, DTYPES):
        steps.append(Step("convert", other, (len(steps) - 1,)))
        steps.append(Step("convert", dtype, (len(steps) - 1,)))
    return tuple(steps)


@pytest.mark.parametrize("arch", ["80", "90"])
@pytest.mark.parametrize("dtype", [np.dtype(name) for name in DTYPES], ids=str)
def test_every_fused_operation_and_aggregate_compiles(dtype, arch):
    one_operand = (Step("operand", dtype, (0,)),)
    formulas = [Formula(one_operand, (1, 1), aggregate) for aggregate in AGGREGATES]
    for formula in (Formula(every_operation(dtype), (1, 1)), *formulas):
        code = fused_generator.generate(
            formula.steps, (False, False, True), formula.aggregate, formula.accumulator
        )
        _, log = compiled(code.source, fused_generator.OPTIONS, arch)
        assert f"Compiling entry function 'fused' for 'sm_{arch}'" in log


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)])
def test_a_fused_product_and_sum_round_twice(dtype):
    steps = (
        Step("operand", dtype, (0,)),
        Step("multiply", dtype, (0, 0)),
        Step("add", dtype, (1, 0)),
    )
    source = fused_generator.generate(steps, (False,), None, dtype).source
    # ptxas never contracts an instruction that names its rounding.
    ptx = compiled(source, fused_generator.OPTIONS, "90", flag="compute", form="ptx")[0].cubin
    assert (b"mul.rn" in ptx, b"add.rn" in ptx, b"fma" in ptx) == (True, True, False)
