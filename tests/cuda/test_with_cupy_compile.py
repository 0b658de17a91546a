"""Every kernel compiles as the backend compiles it. That needs NVRTC, but no GPU."""

import inspect
import random
import re
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest

import daphne_py as dp
from cuda import fake_cupy
from cuda.test_same_results import DTYPES
from daphne_kernels.cuda import backend, compiler, fused_generator, launch, probe, tiling
from daphne_kernels.fusion import Formula, Step
from daphne_kernels.registry import OPERATIONS
from daphne_kernels.tracing import formula_of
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


def compiled(source, name, options, arch):
    binary = compiler.compiled(
        source, name, (*options, "--ptxas-options=-v", compiler.target(int(arch)))
    )
    assert binary.image.startswith(b"\x7fELF")
    assert "warning" not in binary.log
    assert f"Compiling entry function '{binary.symbol}' for 'sm_{arch}'" in binary.log
    return binary


def ptx_of(source, name, options):
    return compiler.compiled(source, name, (*options, "-arch=compute_90")).image


@cache
def resources(arch):
    """For each instantiation, what it uses."""
    figure = r"(\d+) (?:bytes )?(stack frame|spill stores|spill loads|registers|smem)"
    logs = {
        name: compiled(launch.source(), name, compiler.OPTIONS, arch).log
        for name in instantiations()
    }
    return {
        name: {what: int(count) for count, what in re.findall(figure, log)}
        for name, log in logs.items()
    }


@pytest.fixture
def loaded(monkeypatch):
    """The real CuPy on a pretended sm_90, with what it has been given to load."""
    images, real = [], cupy.RawModule

    def module(**keywords):
        real(**keywords)
        images.append(Path(keywords["path"]).read_bytes())
        return SimpleNamespace(get_function=lambda symbol: symbol)

    monkeypatch.setattr(cupy, "RawModule", module)
    monkeypatch.setattr(cupy.cuda, "Device", lambda: SimpleNamespace(compute_capability="90"))
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (1, 1))
    return images


def test_the_backend_starts_and_leaves_cupy_as_it_was(loaded, monkeypatch):
    def add(*_):
        """What a ufunc does before it needs the GPU. Only private names reach that."""
        with (
            patch.dict("os.environ", CUPY_CACHE_IN_MEMORY="1"),
            patch("cupy.cuda.function.Module", Unloaded),
            patch(
                "cupy.cuda.compiler._get_arch_for_options_for_nvrtc",
                lambda _: ("-arch=sm_90", "cubin"),
            ),
        ):
            loaded.append(
                cupy._core.core.compile_with_cache("__global__ void f() {}", arch="90").image
            )
        return Mock()

    class Unloaded(cupy.cuda.function.Module):
        def load(self, image):
            self.image = image

    def functions():
        modules = [each for name, each in sys.modules.items() if name.startswith("cupy")]
        return {
            (each, *item)
            for each in modules
            for item in vars(each).items()
            if inspect.isroutine(item[1])
        }

    for name, function in {"asarray": Mock(), "add": add, "matmul": Mock()}.items():
        monkeypatch.setattr(cupy, name, function)
    monkeypatch.setattr(probe, "_try_out", probe._try_out.__wrapped__)
    before = functions()
    dp.Interpreter("cuda")
    assert before <= functions()
    assert [image[:4] for image in loaded] == [b"\x7fELF"] * 2


def test_a_kernel_is_compiled_once_for_all_processes(loaded):
    arguments = launch.source(), "naive_forward<float>"
    symbol = launch.Launcher(cupy).kernel(*arguments)
    with patch.object(compiler, "compiled", side_effect=AssertionError):
        assert launch.Launcher(cupy).kernel(*arguments) == symbol
    assert loaded[0] == loaded[1]
    assert f"\0{symbol}\0".encode() in loaded[0]


def test_a_gpu_newer_than_nvrtc_gets_ptx(loaded, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "Device", lambda: SimpleNamespace(compute_capability="990"))
    symbol = compiler.kernel(cupy, "__global__ void f() {}", "f")
    assert f".entry {symbol}".encode() in loaded[0]


def test_a_compile_error_is_quoted():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        compiled("__global__ void f() { missing(); }", "f", compiler.OPTIONS, 90)


def test_the_oldest_cupy_is_the_same_everywhere():
    root, oldest = Path(__file__).parents[2], "{}.{}".format(*probe.OLDEST_CUPY)
    assert re.findall(r"cupy\S+>=([\d.]+)", (root / "pyproject.toml").read_text()) == [oldest] * 2
    assert re.findall(r"cupy\S+==([\d.]+)", (root / "Makefile").read_text()) == [f"{oldest}.0"]


def test_f32_subnormals_are_kept():
    steps = Step("operand", np.dtype("f4"), (0,)), Step("multiply", np.dtype("f4"), (0, 0))
    formula = fused_generator.generate(steps, (False,), None, np.dtype("f8")).source
    for arguments in (
        (formula, "fused", fused_generator.OPTIONS),
        (launch.source(), "naive_forward<float>", compiler.OPTIONS),
    ):
        ptx = ptx_of(*arguments)
        assert (b".f32" in ptx, b".ftz" in ptx) == (True, False)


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

    def record(self, code, name, options):
        sources[code] = options
        return lambda *arguments: None

    monkeypatch.setattr(launch.Launcher, "kernel", record)
    monkeypatch.setattr(backend, "_operations", backend._operations.__wrapped__)
    with fake_cupy.installed():
        for seed in range(12):
            outcome(fusion_script(random.Random(seed)), device="cuda")
    assert len(sources) >= 8
    for number, (source, options) in enumerate(sources.items()):
        compiled(source, "fused", options, ("80", "90")[number % 2])


ON_FLOATS = {"exp", "ln", "sqrt", "tanh"}
UNARY = {
    *("abs", "ceil", "floor", "identity", "is_nan", "logical_not", "negative"),
    *("round", "sign", "sqrt", "square", "exp", "ln", "tanh"),
}


def fusable(trait):
    found = (name for name, each in OPERATIONS.items() if getattr(each.traits, trait))
    return {name for name in found if OPERATIONS[name].traits.fusable} - {"relu", "convert"}


def every_operation(dtype):
    """A chain through each operation and cast, on two matrices and a scalar."""
    steps = [Step("operand", dtype, (position,)) for position in range(3)]
    for name in sorted(
        (fusable("cellwise") | {"square"}) - (set() if dtype.kind == "f" else ON_FLOATS)
    ):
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
    formulas = [Formula(one_operand, (1, 1), aggregate) for aggregate in fusable("reduction")]
    for formula in (Formula(every_operation(dtype), (1, 1)), *formulas):
        code = fused_generator.generate(
            formula.steps, (False, False, True), formula.aggregate, formula.accumulator
        )
        compiled(code.source, "fused", fused_generator.OPTIONS, arch)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)])
def test_every_traced_activation_compiles(dtype):
    for each in (each for each in OPERATIONS.values() if each.traits.traceable):
        _, *scalars = inspect.signature(each.reference).parameters
        given = np.ones((2, 2), dtype), *(dtype.type(1) for _ in scalars)
        formula, operands = formula_of(each.reference, given)
        are_scalars = tuple(not operand.ndim for operand in operands)
        code = fused_generator.generate(formula.steps, are_scalars, None, dtype)
        compiled(code.source, "fused", fused_generator.OPTIONS, "90")


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)])
def test_a_fused_product_and_sum_round_twice(dtype):
    steps = (
        Step("operand", dtype, (0,)),
        Step("multiply", dtype, (0, 0)),
        Step("add", dtype, (1, 0)),
    )
    source = fused_generator.generate(steps, (False,), None, dtype).source
    # ptxas never contracts an instruction that names its rounding.
    ptx = ptx_of(source, "fused", fused_generator.OPTIONS)
    assert (b"mul.rn" in ptx, b"add.rn" in ptx, b"fma" in ptx) == (True, True, False)
