"""CSV for other people: what the options of `write` put in the file, and that it reads back."""

import csv
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import daphne_py as dp
from script_cases import error_of

TABLES = [
    {"=a b": ["x;y", "", "# 1:2", "-"], " 2020": [1.5, np.nan, -1e-9, 3], "": [1, 2, 3, 4]},
    {"two\nlines": [np.nan, 1.5, np.nan]},
    {"# a": ["sep=;", " "], "b": [" 1", " 2"]},
    {"a": pa.array([], pa.float64()), "b": pa.array([], pa.string())},
]
OPTIONS = [
    '{"hasHeader": [true]}',
    '{"hasHeader": ["true"], "delimiter": [";"], "decimal": [","], "missing": [""], "bom": [true]}',
    '{"delimiter": [":"], "missing": ["no: value"]}',
    '{"delimiter": [" "], "missing": [""], "hasHeader": [true], "escapeFormulas": [false]}',
    '{"bom": [true]}',
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("table", TABLES)
def test_it_reads_back_without_options(table, options, capsys):
    script = f'write(F, "a.csv", {options}); G = readFrame("a.csv");'
    found = dp.run(script, {"F": pa.table(table)})
    np.testing.assert_equal(found["G"].to_pydict(), found["F"].to_pydict())
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
def test_a_long_matrix_reads_back(name, options):
    x = np.random.default_rng(0).normal(size=(3000, 3))
    x[::5] = np.nan
    found = dp.run(f'write(X, "{name}", {options}); Y = readMatrix("{name}");', {"X": x})
    np.testing.assert_array_equal(found["Y"], x)


def test_what_a_spreadsheet_sees():
    dp.run(f'write(F, "a.csv", {OPTIONS[1]});', {"F": pa.table(TABLES[0])})
    text = Path("a.csv").read_text("utf-8")
    assert text[0] == "\ufeff"
    rows = list(csv.reader(io.StringIO(text[1:]), delimiter=";"))
    assert rows[:3] == [["'=a b", " 2020", ""], ["x;y", "1,5", "1"], ["", "", "2"]]


def test_a_file_with_a_header_is_written_back_as_it_was_and_survives_an_edit(capsys):
    Path("in.csv").write_text(text := "city,rain\nGraz,0.8\nOslo,\n")
    dp.run('write(readFrame("in.csv"), "a.csv", {"hasHeader": [true], "missing": [""]});')
    assert Path("a.csv").read_text() == text
    Path("a.csv").write_text(text + "Lima,0.1\n")
    assert dp.run('F = readFrame("a.csv");')["F"]["city"].to_pylist() == ["Graz", "Oslo", "Lima"]
    assert "has changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('"a.csv", {"delimiter": ["."]}', "part of a number"),
        ('"a.csv", {"decimal": [","]}', "must differ"),
        ('"a.csv", {"missing": [-999]}', "is a value"),
        ('"a.csv", {"header": [true]}', "no option"),
        ('"a.parquet", {"hasHeader": [true]}', "for CSV files"),
    ],
)
def test_wrong_options_write_nothing(call, cause):
    assert cause in error_of(f"write([-999], {call});").message
    assert not list(Path().iterdir())
