"""Asking for the device cuda: what is missing is named, and nothing runs on the CPU instead."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from cuda import fake_cupy
from daphne_kernels.cuda import probe
from daphne_py.cli.main import main


@pytest.fixture(autouse=True)
def fresh_stand_in():
    probe._try_out.cache_clear()
    with fake_cupy.installed():
        yield


@pytest.fixture
def script(tmp_path):
    (tmp_path / "s.daph").write_text("print(sum([1, 2] + 1));")
    return str(tmp_path / "s.daph")


def failing(error):
    return Mock(side_effect=error)


class DynamicLibNotFoundError(RuntimeError):
    pass


def caused(error, cause):
    error.__cause__ = cause
    return failing(error)


def refusals(owner, name, value, script, capsys):
    """What a run and `daphpy info` say while `owner[name]` is `value`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(owner, name, value)
        assert main(["run", "--device", "cuda", script]) == 1
        described = probe.describe()
    output, message = capsys.readouterr()
    assert output == ""
    return message, described


CUPY, RUNTIME, NVRTC = map(vars, (fake_cupy, fake_cupy.cuda.runtime, fake_cupy.nvrtc))
NOT_FOUND = DynamicLibNotFoundError("no lib.so")


def status(number):
    return failing(fake_cupy.CUDARuntimeError(number))


@pytest.mark.parametrize(
    ("owner", "name", "value", "needs", "remedy"),
    [
        (sys.modules, "cupy", None, "CuPy (", "daphpy[cuda12]"),
        (CUPY, "__version__", "13.6.0", "CuPy 14.2 or later", "daphpy[cuda12]"),
        (RUNTIME, "getDeviceCount", lambda: 0, "a GPU", "nvidia-smi"),
        (RUNTIME, "getDeviceCount", status(35), "a GPU and its driver", "NVIDIA's driver"),
        (RUNTIME, "getDeviceCount", status(100), "a GPU", "CUDA_VISIBLE_DEVICES"),
        (sys.modules, "cuda.bindings.nvrtc", None, "NVRTC", "daphpy[cuda13]"),
        (NVRTC, "nvrtcVersion", failing(NOT_FOUND), "NVRTC (no lib.so)", "daphpy[cuda13]"),
        (CUPY, "matmul", caused(ImportError(), NOT_FOUND), "cuBLAS (no lib.so)", "daphpy[cuda12]"),
    ],
)
def test_what_is_missing_is_named(owner, name, value, needs, remedy, script, capsys):
    for text in refusals(owner, name, value, script, capsys):
        assert f"the device cuda needs {needs}" in text
        assert remedy in text


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (CUPY, "add", failing(TypeError("no tuple")), "CuPy's kernels: TypeError: no tuple"),
        (CUPY, "add", failing(PermissionError(".cupy")), "PermissionError: .cupy"),
        (CUPY, "asarray", status(46), "the GPU: CUDARuntimeError: status 46"),
        (CUPY, "asarray", failing(MemoryError()), "no memory left"),
        (CUPY, "matmul", failing(RuntimeError("ALLOC_FAILED")), "cuBLAS: RuntimeError: ALLOC"),
        (NVRTC, "nvrtcGetSupportedArchs", lambda: (0, [100]), "the GPU is sm_90, and CUDA"),
    ],
)
def test_no_installing_is_advised_for_another_cause(owner, name, value, cause, script, capsys):
    for text in refusals(owner, name, value, script, capsys):
        assert cause in text
        assert "install" not in text


@pytest.mark.parametrize(
    ("options", "variable"), [(["--cuda"], "cpu"), (["--device", "cuda"], ""), ([], "cuda")]
)
def test_each_way_to_ask(options, variable, script, capsys, monkeypatch):
    monkeypatch.setenv("DAPHPY_DEVICE", variable)
    assert main(["run", "--profile", *options, script]) == 0
    output, profile = capsys.readouterr()
    assert output == "5\n"
    assert "sum::cupy, 1 transfer to cuda (16 B)" in profile


def test_a_working_gpu_is_described():
    assert probe.describe() == "stand-in, sm_90, 16.0 of 16.0 GiB free, CuPy 14.2.0"


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (ImportError("libcusolver"), "CUDA failed: libcusolver"),
        (OSError("No space left on device"), "CUDA failed: No space left"),
        (RecursionError(), "calls to `f` are nested too deeply"),
    ],
)
def test_a_later_failure_is_a_script_error(failure, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(fake_cupy._QUIRKS, "linalg.solve", failing(failure))
    (tmp_path / "s.daph").write_text("def f() { solve([2.0], [1.0]); } f();")
    assert main(["run", "--cuda", str(tmp_path / "s.daph")]) == 3
    assert message in capsys.readouterr().err


def test_a_cpu_run_loads_nothing_of_cuda():
    code = """if True:
        import sys
        at_start = set(sys.modules)  # some of NVIDIA's packages load a module into every process
        import daphne_py
        daphne_py.run("X = [1.0] + 1; t = now();", device="cpu")
        loaded = sys.modules.keys() - at_start
        print([name for name in loaded if "cupy" in name or "cuda" in name])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
