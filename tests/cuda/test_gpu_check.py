"""scripts/gpu-check works from a checkout that has only what it lists, here on CuPy's stand-in."""

import importlib
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from cuda.kernel_cases import needs_kernels
from script_cases import ON_GPU, cuda_device

pytestmark = pytest.mark.skipif(ON_GPU, reason="the check itself is running")
CHECK = Path(__file__).parents[2] / "scripts" / "gpu-check"
PATHS = [str(CHECK.parents[1] / folder) for folder in ("", "kernels", "scripts")]
# What pytest and Hypothesis bring along.
BROUGHT = "pluggy", "iniconfig", "packaging", "pygments", "sortedcontainers", "attrs"


@pytest.fixture
def bare_python(tmp_path):
    """The interpreter and the site-packages of an environment with the listed libraries alone."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    wanted = {*runpy.run_path(str(CHECK))["NEEDED"], *BROUGHT} - {"cupy"}
    for each in metadata.distributions():
        if each.name.lower() in wanted:
            for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
                (packages / name).symlink_to(each.locate_file(name))
    return tmp_path / "env" / "bin" / "python", packages


def check(python, *arguments):
    return subprocess.run([python, CHECK, *arguments], capture_output=True, text=True, check=False)


def test_what_is_lacking_is_named(bare_python):
    done = check(bare_python[0])
    assert (done.returncode, "lacks cupy, torch;" in done.stderr) == (2, True)


def test_a_script_and_the_tests_need_nothing_more(bare_python, tmp_path, monkeypatch):
    python, packages = bare_python
    (packages / "cupy.py").symlink_to(Path(__file__).with_name("fake_cupy.py"))
    (bindings := packages / "cuda" / "bindings").mkdir(parents=True)
    (packages / "cuda" / "emulator.py").write_text("from unittest.mock import Mock as RawModule")
    (bindings / "nvrtc.py").write_text("import cupy\nglobals().update(vars(cupy.nvrtc))")
    (tmp_path / "s.daph").write_text("print(sum(rand(9, 9, 1, 1, 1, 0) * 2));")
    # Every test module is imported, and one test that starts a process of its own is run.
    (tmp_path / "one_test.py").write_text(
        "def pytest_collection_modifyitems(items):\n"
        "    items[:] = [item for item in items if 'loads_nothing_of_cuda' in item.name]\n"
    )
    monkeypatch.setenv("PYTEST_PLUGINS", "one_test")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = check(python, "--only", "script", "--only", "tests", tmp_path / "s.daph")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n162\n" in done.stdout
    assert "1 passed" in done.stdout
    imports = f"import sys; sys.path += {PATHS}; import benchmarks.networks.on_gpu"
    subprocess.run([python, "-c", imports], check=True)


@needs_kernels
def test_a_network_is_compared_with_the_cpu(monkeypatch):
    monkeypatch.syspath_prepend(CHECK.parent)
    on_gpu = importlib.import_module("benchmarks.networks.on_gpu")
    (case,) = (each._replace(dims=(2, 5)) for each in on_gpu.CASES if each.script == "transformer")
    with cuda_device() as cupy:
        assert float(on_gpu.row(case, "f64", None, rounds=1)[3]) < 1e-12
        monkeypatch.setattr(cupy, "asnumpy", lambda array: 1.001 * array.get())
        with pytest.raises(SystemExit, match="on the GPU: the result differs"):
            on_gpu.row(case, "f64", None, rounds=1)
