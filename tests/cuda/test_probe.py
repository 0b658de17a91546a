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


@pytest.mark.parametrize(
    ("owner", "name", "value", "needs", "remedy"),
    [
        (sys.modules, "cupy", None, "CuPy (", "daphpy[cuda12]"),
        (vars(fake_cupy), "__version__", "13.6.0", "CuPy 14.2 or later", "daphpy[cuda12]"),
        (vars(fake_cupy.cuda.runtime), "getDeviceCount", lambda: 0, "a GPU", "nvidia-smi"),
        (
            vars(fake_cupy.cuda.runtime),
            "getDeviceCount",
            failing(fake_cupy.CUDARuntimeError("cudaErrorInsufficientDriver")),
            "a GPU and its driver (cudaErrorInsufficientDriver)",
            "NVIDIA's driver",
        ),
        (vars(fake_cupy), "add", failing(RuntimeError("libnvrtc.so")), "NVRTC", "daphpy[cuda13]"),
        (vars(fake_cupy), "matmul", failing(ImportError("libcublas")), "cuBLAS", "daphpy[cuda12]"),
    ],
)
def test_what_is_missing_is_named(owner, name, value, needs, remedy, script, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(owner, name, value)
        assert main(["run", "--device", "cuda", script]) == 1
        described = probe.describe()
    output, message = capsys.readouterr()
    assert output == ""
    for text in (message, described):
        assert f"the device cuda needs {needs}" in text
        assert remedy in text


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
