"""The code generator: every target, the builder, linking and the cache."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from daphne_kernels.errors import KernelError
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.simd import units
from daphne_kernels.simd.codegen.builder import Code, TaskCode, Variable
from daphne_kernels.simd.conv.direct import plan as direct_plan
from daphne_kernels.simd.conv.problem import Problem
from daphne_kernels.simd.conv.winograd import search as winograd_search
from daphne_kernels.simd.runtime import compiler, generated, loader, tasks
from daphne_kernels.simd.runtime.generated import GeneratedKernel, link, planned
from daphne_kernels.system import threads

HOST = units.runnable()[0]
CONVOLVE = """
import sys
import numpy as np
from daphne_kernels.geometry import Axis, ConvGeometry
from daphne_kernels.reference.convolution import conv2d
assert not any(name.startswith("llvmlite") for name in sys.modules)
geometry = ConvGeometry(1, 1, Axis("height", 9, 3, 2, 1), Axis("width", 40, 3, 2, 1))
result = conv2d(np.ones((1, 360)), np.ones((1, 9)), None, geometry, hint="direct")
print(result.sum(), "llvmlite.binding" in sys.modules)
"""


def square(channels, filters, *axis):
    return ConvGeometry(channels, filters, Axis("height", *axis), Axis("width", *axis))


def best_direct(geometry, unit, itemsize=4, backward=False):
    return direct_plan.choose(Problem.of(geometry, backward), unit, itemsize, contiguous=True)


def tiled_plan(geometry, unit, itemsize=4, backward=False):
    return winograd_search.choose(Problem.of(geometry, backward), unit, itemsize, True, images=1)


def compiled(code):
    return link(compiler.object_code(str(code), HOST), code.arity, HOST)


@pytest.mark.parametrize("planner", [best_direct, tiled_plan])
@pytest.mark.parametrize(("itemsize", "backward"), [(4, False), (8, True)])
@pytest.mark.parametrize(
    ("unit", "instruction", "register"),
    [
        (units.AVX512, "vfmadd", "%zmm"),
        (units.AVX2, "vfmadd", "%ymm"),
        (units.SSE2, "mulp", "%xmm"),
        (units.NEON, "fmla", "v"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_compiles_for_every_unit(unit, instruction, register, itemsize, backward, planner):
    plan = planner(square(16, 24, 30, 3, 2, 1), unit, itemsize, backward)
    lines = compiler.assembly(GeneratedKernel(plan).source(), unit).splitlines()
    products = [line for line in lines if instruction in line and register in line]
    assert len(products) >= math.prod(plan.tile)
    assert unit is units.AVX512 or not any("zmm" in line for line in lines)


def test_code_size_does_not_grow_with_the_filter():
    small, large = (
        GeneratedKernel(best_direct(square(3, 8, 600, window), HOST)).source()
        for window in (3, 501)
    )
    assert len(large) < 2 * len(small)


def test_one_image_is_cut_into_many_tasks():
    for geometry in (square(256, 256, 14, 3, 1, 1), square(3, 1, 1000, 5)):
        plan = best_direct(geometry, HOST)
        assert plan.task().per_image >= 32


def test_numpy_and_llvm_find_the_same_units():
    from llvmlite import binding

    found = {f"+{name}" for name, present in binding.get_host_cpu_features().items() if present}
    for unit in (units.AVX512, units.AVX2):
        assert (unit in units.runnable()) == found.issuperset(unit.llvm_features.split(","))


def test_the_environment_caps_the_unit(monkeypatch):
    for unit in units.runnable():
        monkeypatch.setenv(units.CAP_VARIABLE, unit.name.upper())
        assert units.host() == unit
        assert units.describe().startswith(unit.name)
    monkeypatch.setenv(units.CAP_VARIABLE, "avx512")
    assert units.host() == HOST
    monkeypatch.setenv(units.CAP_VARIABLE, "mmx")
    with pytest.raises(KernelError, match="one of avx512, avx2, sse2, neon, not `mmx`"):
        units.host()


def test_loops_branches_and_variables():
    code = Code(HOST, 4, arity=1)
    total = Variable(code.integer(0))
    for i in code.range(0, code.arguments[0]):
        with code.when(divmod(i, 3)[1].differs(0)):
            total.value += i.at_most(7)
    code.finish(total.value)
    function = compiled(code)
    for count in (-1, 0, 2, 20):
        assert function(count) == sum(min(i, 7) for i in range(count) if i % 3)


def test_python_cannot_branch_on_a_generated_value():
    with pytest.raises(TypeError, match=r"code\.when"):
        bool(Code(HOST, 4, arity=1).arguments[0] < 1)


@pytest.mark.parametrize("linker", ["own", "llvm"])
def test_masks_with_either_linker(linker, monkeypatch):
    if linker == "llvm":
        monkeypatch.setattr(loader, "link", lambda *_: None)
    code = Code(HOST, 4, arity=3)
    address, start, stop = code.arguments
    cells = code.floats(address)
    cells.store(cells.load(mask=code.lanes_between(start, stop)))
    code.finish(0)
    function = compiled(code)
    for start, stop in ((1, 3), (-(2**40), 2), (2, 2**40), (3, 1)):
        values = np.ones(code.lanes, np.float32)
        function(values.ctypes.data, start, stop)
        assert values.tolist() == [start <= lane < stop for lane in range(code.lanes)]


def test_the_loader_leaves_outside_references_to_llvm():
    calls_out = "declare i64 @labs(i64) define i64 @kernel(i64 %x) nobuiltin {"
    calls_out += "%y = call i64 @labs(i64 %x) nobuiltin ret i64 %y }"
    assert loader.link(compiler.object_code(calls_out, units.SSE2), tasks.ENTRY) is None


@pytest.mark.parametrize(("count", "grain"), [(1, 1), (1000, 1), (1000, 7), (64, 64)])
@pytest.mark.parametrize("work", [1, 1e7, 1e10])
def test_each_task_runs_once(count, grain, work):
    code = TaskCode(HOST, 4, arity=1)
    for task in code.tasks():
        (code.integers(code.arguments[-1]) + task).add_atomically(1)
    runs = np.zeros(count + 1, np.int64)
    tasks.run(compiled(code), [runs], tasks=count, work=work, scratch_bytes=0, grain=grain)
    assert runs.tolist() == [1] * count + [0]


def test_brief_jobs_from_several_callers_and_between_other_jobs():
    code = TaskCode(HOST, 4, arity=1)
    for task in code.tasks():
        (code.integers(code.arguments[-1]) + task).add_atomically(1)
    function = compiled(code)

    def call_often(team):
        threads.limit.set(team)
        runs, others = np.zeros(2000, np.int64), []
        for nth in range(1, 100):
            tasks.run(function, [runs], runs.size, work=1e7, meeting=generated.meeting)
            assert (runs == nth).all()
            if nth % 10 == 0:
                threads.for_each(others.append, range(5), team)
        return len(others)

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(call_often, (2, 3, 4))) == [45] * 3


def test_a_plan_is_searched_for_once_for_each_request(tmp_path, monkeypatch):
    def choose(*request):
        searches.append(request)
        return best_direct(square(2, 3, 9, 3), *request)

    searches, larger = [], HOST._replace(caches=HOST.caches._replace(l2=4 << 20))
    monkeypatch.setenv("DAPHPY_CACHE_DIR", str(tmp_path))
    as_in_a_new_process = planned.__wrapped__
    plans = [as_in_a_new_process(choose, unit).plan for unit in (HOST, HOST, larger)]
    assert searches == [(HOST,), (larger,)]
    assert plans[0] == plans[1] != plans[2]


def test_the_cache_key_covers_the_source_in_every_folder(tmp_path, monkeypatch):
    source = tmp_path / "simd" / "conv" / "new" / "generator.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr("daphne_kernels.__path__", [str(tmp_path)])
    keys = set()
    for text in ("x = 1", "x = 2"):
        source.write_text(text)
        keys.add(generated._versions.__wrapped__())
    assert len(keys) == 2


def test_llvm_is_loaded_only_when_the_cache_cannot_serve(tmp_path):
    def convolve():
        environment = {**os.environ, "DAPHPY_CACHE_DIR": str(tmp_path)}
        output = subprocess.check_output([sys.executable, "-c", CONVOLVE], env=environment)
        return output.decode().split()

    expected = str(13.0 * 59)  # taps that fall in the image, along each axis
    assert convolve() == [expected, "True"]
    own_linker = sys.platform == "linux" and HOST.architecture == "x86_64"
    assert convolve() == [expected, str(not own_linker)]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert convolve() == [expected, "True"]
