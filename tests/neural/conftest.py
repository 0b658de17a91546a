import pytest


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """The library must be found from anywhere, and files go where nothing else is."""
    monkeypatch.chdir(tmp_path)
