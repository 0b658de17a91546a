import pytest

from daphne_kernels.system import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPHPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once_for_its_key(folder):
    assert cache.cached("a", lambda: b"first") == b"first"
    assert cache.cached("a", lambda: b"second") == b"first"
    assert cache.cached("b", lambda: b"other") == b"other"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.cached("a", lambda: b"first")
    (entry,) = folder.glob("?" * 64 + ".daphpy")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("a", lambda: b"again") == b"again"


def test_an_entry_under_another_name_is_built_again(folder):
    cache.cached("a", lambda: b"first")
    cache.cached("b", lambda: b"second")
    one, other = folder.glob("?" * 64 + ".daphpy")
    one.write_bytes(other.read_bytes())
    assert cache.cached("a", lambda: b"first") == b"first"
    assert cache.cached("b", lambda: b"second") == b"second"


def test_a_folder_that_cannot_be_written_is_harmless(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("a", lambda: b"built") == b"built"


def test_the_size_is_bounded_and_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    folder.mkdir()
    (folder / "mine.txt").write_bytes(bytes(500_000))
    for key in range(60):
        cache.cached(str(key), lambda: bytes(4000))
        size = sum(file.stat().st_size for file in folder.iterdir())
        assert size <= 600_000
    assert size > 570_000


def test_a_full_cache_is_listed_once_in_many_stores(folder, monkeypatch):
    listings = []
    monkeypatch.setattr(cache, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_evict_oldest", listings.append)
    for key in range(300):
        cache.cached(str(key), lambda: b"small")
    assert 0 < len(listings) <= 5
