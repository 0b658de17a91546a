import gc
import os
import signal
import sys
import tempfile

# BLAS's idle threads would spin for 2^28 cycles after each product, on another worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import pytest
from hypothesis import settings

from daphne_kernels import fusion
from daphne_kernels.system import machine
from daphne_py.builtins import operators, site
from daphne_py.runtime.jit import budget, hot, trees
from daphne_py.values import compute
from effort import examples

pytest.register_assert_rewrite("script_cases")

settings.register_profile("seeded", examples(30), derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Without byte code, every process that a test starts would compile the whole package first.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Tests leave the user's cache alone. Workers, and what they start, share one of their own."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["DAPHPY_CACHE_DIR"] = folder.name


def pytest_collection_finish():
    """The cycle collector need not scan all the tests and modules over and over."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def same_caches_everywhere():
    """Plans follow the processor's cache sizes, and tests expect certain plans."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "caches", machine.Caches)
        yield


@pytest.fixture
def forced(monkeypatch):
    """Every loop is compiled before its first pass, and every tree is fused."""
    monkeypatch.setattr(hot, "FIRST_PASSES", 0)
    monkeypatch.setattr(hot, "EXCHANGE_WORK", 0)
    monkeypatch.setattr(budget, "available", lambda done, ahead: 10**15)
    for module in (operators, site, compute):
        monkeypatch.setattr(module, "SMALL_CELLS", 2)
    monkeypatch.setattr(trees, "MIN_CELLS", 2)
    monkeypatch.setattr(fusion, "VECTOR_FUNCTION_CELLS", 2)
    monkeypatch.setattr(trees, "HOT_CELLS", 0)
