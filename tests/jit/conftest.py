import pytest

from daphne_py.builtins import operators
from daphne_py.runtime.jit import hot, trees


@pytest.fixture
def forced(monkeypatch):
    """Every loop is compiled before its first pass, and every tree is fused."""
    for module, name in ((hot, "HOT_NODES"), (hot, "ENTRY_NODES"), (hot, "FIRST_PASSES")):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(operators, "SMALL_CELLS", 2)
    monkeypatch.setattr(trees, "MIN_CELLS", 2)
    monkeypatch.setattr(trees, "HOT_CELLS", 0)
