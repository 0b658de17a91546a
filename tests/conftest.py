import os
import tempfile

import pytest
from hypothesis import settings

from daphne_kernels import fusion
from daphne_kernels.system import machine
from daphne_py.builtins import operators, site
from daphne_py.runtime.jit import budget, hot, trees
from daphne_py.values import compute

pytest.register_assert_rewrite("script_cases")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Tests, and the processes they start, leave the user's cache alone."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DAPHPY_CACHE_DIR"] = folder
        yield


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
