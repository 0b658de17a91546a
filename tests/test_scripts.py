from pathlib import Path

import pytest

from script_cases import cases, run_case

FILES = sorted(Path(__file__).with_name("scripts").rglob("*.daph"))


@pytest.mark.parametrize(
    "script", [case for file in FILES for case in cases(file.read_text("utf-8"), file.stem)]
)
def test_script(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_case(script)
