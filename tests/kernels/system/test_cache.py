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
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("a", lambda: b"again") == b"again"


def test_a_folder_that_cannot_be_written_is_harmless(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("a", lambda: b"built") == b"built"


def test_the_size_is_bounded_and_other_files_are_left_alone(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1000)
    folder.mkdir()
    (folder / "mine.txt").write_bytes(bytes(5000))
    for key in range(30):
        cache.cached(str(key), lambda: bytes(100))
    assert 5500 < sum(file.stat().st_size for file in folder.iterdir()) <= 6000
