from conv_cases import shape
from daphne_kernels.simd import units
from daphne_kernels.simd.conv.direct.plan import choose
from daphne_kernels.simd.conv.problem import Problem
from daphne_kernels.system import machine
from daphne_kernels.system.machine import Caches, caches


def test_cache_sizes_come_from_the_system(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CACHE_FOLDER", tmp_path)
    assert caches.__wrapped__() == Caches()
    for number, size in enumerate(["48K", "32K", "2048K", "107520K"]):
        (tmp_path / f"index{number}").mkdir()
        (tmp_path / f"index{number}/size").write_text(f"{size}\n")
    assert caches.__wrapped__() == Caches(l1=48 << 10, l2=2 << 20)
    for unknown in ("0K\n", ""):
        (tmp_path / "index2/size").write_text(unknown)
        assert caches.__wrapped__() == Caches()


def test_a_larger_cache_gets_larger_patches(monkeypatch):
    def packed_cells(l2):
        monkeypatch.setattr(machine, "caches", lambda: Caches(l2=l2))
        unit = units.AVX2._replace(caches=units.host().caches)
        return choose(problem, unit, 4, contiguous=True).packed_cells

    problem = Problem.of(shape(64, 64, (56, 3, 1, 1), (56, 3, 1, 1)), backward=False)
    assert packed_cells(256 << 10) < packed_cells(2 << 20)
