import pytest

from script_cases import ON_GPU, all_cases, cuda_device, run_case

HOST_LIBRARIES = "PIL", "duckdb", "llvmlite", "matplotlib", "pyarrow", "scipy", "sqlglot"

pytestmark = pytest.mark.parametrize("script", all_cases())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_script(script):
    run_case(script)


def test_script_on_cuda(script):
    try:
        with cuda_device():
            run_case(script, "cuda")
    except ModuleNotFoundError as error:
        # The GPU check asks for none of the libraries that only the host uses.
        if ON_GPU and error.name.split(".")[0] in HOST_LIBRARIES:
            pytest.skip(f"it needs {error.name}")
        raise
