"""CSV as people save it gives the clean file's result, or a message with the cause."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

from daphne_py.formats.csv import blocks, layout
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

from .support import exact, frame, matrix, read, refusal

NAN = float("nan")


def saved(text, shape=None, value_type="f64", **fields):
    Path("x.csv").write_bytes(text.encode())
    if shape:
        described = {"numRows": shape[0], "numCols": shape[1], "valueType": value_type, **fields}
        Path("x.csv.meta").write_text(json.dumps(described))
    return "x.csv"


@pytest.fixture(params=["whole", "in blocks", "as one column"])
def either_way(request, monkeypatch):
    """Also sends small files the ways of large and of wide ones."""
    if request.param != "whole":
        find = layout.find
        monkeypatch.setattr(layout, "find", lambda *a: find(*a)._replace(is_small=False))
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 4)
        monkeypatch.setattr(blocks, "_WIDE", 1 if request.param == "as one column" else 99)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("shape", [None, (2, 2)])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,2.5\n3,-4",
        "\ufeff1.5,2.5\r\n3,-4\r\n",
        "1.5,2.5\r3,-4\r",
        "\ufeffé,y\n1.5,2.5\n3,-4\n",
        "1,5;2,5\n3;-4\n",
        "x\ty\n1,5\t2,5\n3\t-4\n",
        "1.5 2.5\n3 -4\n",
        '"1,5","2,5"\n"3","-4"\n',
        "\n1.5, 2.5\n\n  \n+3,\u22124\n\n",
        "Sales, by region, 2024\n\nx;y\n1,5;2,5\n3;-4\n",
        "Sales,\n,\nx,y\n1.5,2.5\n3,-4\n",
        "Sales,\n,\n1.5,2.5\n3,-4\n",
        "sep=|\n1.5|2.5\n3|-4\n",
        "# made by hand\n1.5,2.5\n3,-4\n",
        "# x,y\n1.5,2.5\n3,-4\n",
        "x,y,\n1.5,2.5,\n3,-4,\n",
        "x,y\n1.5,2.5,\n3,-4,\n",
        "x,y,\n1.5,2.5\n3,-4\n",
        "x;y;;\n1,5;2,5;;\n3;-4;;\n",
        "x,y\n,\n1.5,2.5\n,,,\n3,-4\n,\n",
        "# one, two, three\n# x y\n1.5 2.5\n3 -4\n",
        "#note\n1.5,2.5\n3,-4\n",
        "Sales\n1.5,2.5\n3,-4\n",
        ",Sales\nx,y\n1.5,2.5\n3,-4\n",
    ],
)
def test_spellings_of_one_matrix(text, shape):
    assert exact(read(Matrix, saved(text, shape))) == exact(matrix([[1.5, 2.5], [3, -4]]))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,5;2,5", {}, [[1.5, 2.5]]),
        ("0,1,2\n3,4,5\n", {}, [[0, 1, 2], [3, 4, 5]]),
        ("1,2\n3,\nNA,4\n", {}, [[1, 2], [3, NAN], [NAN, 4]]),
        ("x\n1\n2\n\n", {}, [1, 2]),
        ('""\n1\n""\n2\n""\n\n', {}, [NAN, 1, NAN, 2, NAN]),
        ('x\n""\n1\n', {}, [NAN, 1]),
        ("1.234;0.567\n", {}, [[1.234, 0.567]]),
        ("1;6.000\n", {"decimal": "."}, [[1.0, 6]]),
        ("1;6.000\n", {"thousands": "."}, [[1, 6000]]),
        ("9007199254740993,007\n", {}, [[2**53 + 1, 7]]),
        ("18446744073709551615\n1\n", {}, np.array([2**64 - 1, 1], np.uint64)),
        ("1e300,inf\n", {}, [[1e300, np.inf]]),
        ("TRUE,false\n", {}, [[True, False]]),
        ("TRUE,2\n,false\n", {"valueType": "f64"}, [[1, 2], [NAN, 0]]),
        ("1 NA\n2 3\n4 NA\n", {}, [[1, NAN], [2, 3], [4, NAN]]),
        (",2,3\n4,5,6\n", {}, [[NAN, 2, 3], [4, 5, 6]]),
        ("?,2\n3,4\n", {"missing": "?"}, [[NAN, 2], [3, 4]]),
        ("2001,1999\n2004,2010\n", {}, [[2001, 1999], [2004, 2010]]),
        ("'1','2'\n3,4\n", {"quote": "'"}, [[1, 2], [3, 4]]),
        ("16777217\n", {"valueType": "f32"}, np.array([2**24], np.float32)),
        ("1,5\n2\n", {"decimal": ","}, [1.5, 2]),
        ('"1,234",5\n', {"thousands": ","}, [[1234, 5]]),
        ("1.234,5;6\n", {"thousands": "."}, [[1234.5, 6]]),
        ("0:1\n2:3\n", {"delimiter": ":", "hasHeader": "true"}, [[2, 3]]),
        ("9\n9,9,9\n1,2\n", {"skipRows": 2}, [[1, 2]]),
        ("1\n\n2\n", {"keepEmptyRows": True}, [1, NAN, 2]),
        ("1,2\n,\n", {"keepEmptyRows": False}, [[1, 2]]),
        ("1,-99\n2,3\n", {"missing": "-99"}, [[1, NAN], [2, 3]]),
        ("2.0,1e2\n", {"valueType": "ui8"}, np.array([[2, 100]], np.uint8)),
    ],
)
def test_matrices_without_meta(text, options, expected):
    assert exact(read(Matrix, saved(text), **options)) == exact(matrix(expected))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("text", "meta", "causes"),
    [
        ("1,2\n3,4,5\n6,7,8\n", (), ["row 2 has 3 cells"]),
        ("1,2\n3\n4,5,6\n", (), ["row 2 has 1 cell"]),
        ("x\n1,5\n2,5\n", (), ["decimal"]),
        ("x,y\n\n1,2\n3,oops\n", (), ["row 2 (line 4), column 2 (`y`): `oops`"]),
        ("1,oops\n3,4\n", (), ["row 1 has both words and numbers", "hasHeader"]),
        ("1,oops\n3,4\n", [(2, 2)], ["row 1, column 2: `oops`"]),
        ("oops\n3\n", [(2, 1)], ["row 1, column 1: `oops`"]),
        ("0,1\n0.5,1.5\n", (), ["hasHeader"]),
        ("2023,2024\n5,6\n", (), ["hasHeader"]),
        ("2021,2024,2019\n5,1950,6\n7,8,9\n1,2,3\n", (), ["hasHeader"]),
        ("50,10,20\n0.5,1.5,2.5\n3.5,4.5,5.5\n", (), ["hasHeader"]),
        (",0,1\n0,5,6\n1,7,8\n", (), ["hasHeader"]),
        ("1,16777217\n", [(1, 2), "f32"], ["`16777217`", "f32 cannot hold"]),
        ("1,16777217.0\n", [(1, 2), "f32"], ["`16777217.0`", "f32 cannot hold"]),
        ("1,234;5\n", (), ["`1,234`", "thousands"]),
        ('x,y\n"1,234.5",5\n', (), ["`1,234.5`", "thousands"]),
        ("1,5;2.5\n", (), ["`1,5`", "decimal"]),
        ("1 234\n2 345\n", (), ["thousands"]),
        (" 1  20\n30   4\n", (), ["runs of spaces"]),
        ("1\n\n2\n", (), ["row 2", "keepEmptyRows"]),
        ("x\n\n1\n2\n", (), ["row 1 (line 2)", "keepEmptyRows"]),
        ("1;2\n3;6.000\n", (), ["`6.000`", "thousands"]),
        ("1;2\n3;6.000\n", [(2, 2), "si64"], ["`6.000`", "thousands"]),
        ("1,2\n,\n3,4\n", (), ["row 2", "keepEmptyRows"]),
        ('1,2\n3,"4\n5,6\n', (), ["line 2: a quote"]),
        ("1,2\n3,0x10\n", (), ["`0x10`"]),
        ("0.5,9007199254740993\n", (), ["column 2", "valueType"]),
        ("1,99999999999999999999\n", (), ["column 2", "valueType"]),
        ("1,1e999\n", (), ["too large for f64"]),
        ("1,1e39\n", [(1, 2), "f32"], ["too large for f32"]),
        ("1,128\n", [(1, 2), "si8"], ["row 1, column 2: `128` is out of range for si8"]),
        ("1,-1\n", [(1, 2), "ui64"], ["out of range"]),
        ("1,1.5\n", [(1, 2), "si64"], ["not a whole number"]),
        ("1,2\n,4\n", [(2, 2), "si64"], ["row 2, column 1: the cell is empty"]),
        ("1,2\n3,4\n", [(1, 2)], [".meta", "is 2x2", "hasHeader"]),
        ("1,2\n", [(2**60, 2)], [".meta", "is 1x2"]),
        ("1,5\n", [(1, 1)], [".meta", "decimal"]),
        ("1\n", [(1, 1), "f16"], [".meta", "f16"]),
        ("1\n", [(-1, 1)], [".meta", "numRows"]),
        ("\n", (), ["no rows"]),
    ],
)
def test_refusals(text, meta, causes):
    message = refusal(read, Matrix, saved(text, *meta))
    for cause in ["cannot read x.csv", *causes]:
        assert cause in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("zip;size\n01234;1,5\n99999;\n", {"zip": ["01234", "99999"], "size": [1.5, NAN]}),
        ("Ada,1\nBob,2\n", {"col_0": ["Ada", "Bob"], "col_1": [1, 2]}),
        (",ok\n0,true\n", {"col_0": [0], "ok": [True]}),
        (
            "day,who\n2024-01-02,NA\n2024-01-03,x\n",
            {"day": ["2024-01-02", "2024-01-03"], "who": ["NA", "x"]},
        ),
        ("n,tags\n1,a;b;c\n2,d;e;f\n", {"n": [1, 2], "tags": ["a;b;c", "d;e;f"]}),
        ("n, who\n1, Ada\n", {"n": [1], "who": ["Ada"]}),
        ('n, "who"\n1, "Ada"\n', {"n": [1], "who": ["Ada"]}),
        ("# t v\n1 2\n", {"t": [1], "v": [2]}),
        ("# from the lab\n# t,v\n1,2\n", {"t": [1], "v": [2]}),
        ("# note, short\nt,v\n1,2\n", {"t": [1], "v": [2]}),
        ('"s" "n"\n"fox" "red" 1\n', {"col_0": ["fox"], "s": ["red"], "n": [1]}),
        ("who,at,\nAda,Rome,\n", {"who": ["Ada"], "at": ["Rome"]}),
        ("People,\n,\nwho,at\nAda,Rome\n", {"who": ["Ada"], "at": ["Rome"]}),
        ("#,v\n1,2\n", {"#": [1], "v": [2]}),
        ("#fff,1\n#abc,2\n", {"col_0": ["#fff", "#abc"], "col_1": [1, 2]}),
        ("Ada,\nBob,2\n", {"col_0": ["Ada", "Bob"], "col_1": [NAN, 2]}),
        ("kg\tn\nfox\t5\t1\nelk\t9\t2\n", {"col_0": ["fox", "elk"], "kg": [5, 9], "n": [1, 2]}),
        ('"kg","n"\n"4",5,1\n"7",9,2\n', {"col_0": [4, 7], "kg": [5, 9], "n": [1, 2]}),
        ("who\nAda\nBob\n1;2\n", {"who": ["Ada", "Bob", "1;2"]}),
        ("n,ids\n1,2;3;4\n5,6;7;8\n", {"n": [1, 5], "ids": ["2;3;4", "6;7;8"]}),
        ('n,s\n1,"a \\"b\\", ""c"""\n', {"n": [1], "s": ['a \\"b\\", "c"']}),
        ('n,s\n1,"C:\\"\n2,"\\""x"\n', {"n": [1, 2], "s": ["C:\\", '\\"x']}),
        ('n,s\n1,5" nail\n2,"a\r\nb"\n', {"n": [1, 2], "s": ['5" nail', "a\r\nb"]}),
        ("a,b\n", {"a": np.zeros(0), "b": np.zeros(0)}),
    ],
)
def test_frames_without_meta(text, expected):
    assert exact(read(Frame, saved(text))) == exact(frame(**expected))


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        *(
            (f"fir,{marker}\nyew,4\nbox,5\n", [f"row 1, column 2: `{marker}`", "missing"])
            for marker in ("?", "-", "None", "#DIV/0!", "#VALUE!", "n.d.", ".", "unknown")
        ),
        *((f"fir,{marker}\nyew,4\n", [f"`{marker}`"]) for marker in (":", "(null)", "#ÜBERLAUF!")),
        ("size,8,10,12\nred,5,0,7\nblue,1,1,3\n", ["hasHeader"]),
        ("hour,3,1,2\nred,5,0,7\n", ["hasHeader"]),
        ("site,1850,1851\nfir,4,5\n", ["hasHeader"]),
        ("a,b\n1,?\n2,-\n3,None\n4,no data\n5,6\n", ["row 1 (line 2), column 2"]),
        ("fir\nyew,4,1\nbox,5,2\n", ["3 cells", "skipRows"]),
        ("a,b\nfir,1\nyew,2,3\nbox,4,5\nelm,6,7\n", ["row 2 (line 3) has 3 cells"]),
        ("tree,m\nfir,1,5\nyew,2,5\n", ["3 cells"]),
        ("who\nLee, Ann\nRoy, Bo\n", ["2 cells"]),
        ("site,2024\nfir,4\nyew,5\n", ["hasHeader"]),
        ("site,1/2/24,1/3/24\nfir,4,1\nyew,5,2\n", ["hasHeader"]),
        ("site,2024\nfir,4,\nyew,5,\n", ["hasHeader"]),
        (",10,20\nfir,4,5\n", ["hasHeader"]),
        ("site,10,20\nfir,red,blue\n", ["hasHeader"]),
        ("fir,?\nyew,old\n", ["hasHeader"]),
        ('n,s\n1,"a\n2,b\n3,c"\n', ["lines 2 to 4", '{"quote": [""]}']),
    ],
)
def test_no_row_is_lost_on_a_guess(text, causes):
    message = refusal(read, Frame, saved(text))
    assert all(cause in message for cause in causes), message


def test_the_quote_option_settles_lone_quotes():
    name = saved('n,s\n1,"a\n2,b"\n')
    assert exact(read(Frame, name, quote="")) == exact(frame(n=[1, 2], s=['"a', 'b"']))
    assert exact(read(Frame, name, quote='"')) == exact(frame(n=[1], s=["a\n2,b"]))


def test_one_warning_tells_of_skipped_rows_and_of_prose():
    stderr = io.StringIO()
    found = read(Frame, saved("n,kg\n1,4\n,\n2,too heavy\n,\n3,5\n"), stderr)
    assert exact(found) == exact(frame(n=[1, 2, 3], kg=["4", "too heavy", "5"]))
    assert stderr.getvalue().count("warning") == 1
    assert "skipped 2 such rows" in stderr.getvalue()
    assert "row 2 (line 4), column 2 (`kg`): `too heavy`" in stderr.getvalue()


def test_a_header_of_text_is_a_guess_that_warns():
    stderr = io.StringIO()
    assert read(Frame, saved("name,city\nAda,London\n"), stderr).labels == ("name", "city")
    assert "hasHeader" in stderr.getvalue()
    assert read(Frame, "x.csv", hasHeader="false").rows == 2


def test_numbers_beside_a_name_are_data_with_a_warning():
    stderr = io.StringIO()
    assert read(Frame, saved("dose,1,5,50\nfir,4,0,9\n"), stderr).rows == 2
    assert "may be labels" in stderr.getvalue()
    assert read(Frame, "x.csv", hasHeader="true").labels == ("dose", "1", "5", "50")


def test_without_a_header_a_whole_row_is_no_title():
    name = saved("Ada,,\nBob,x,y\nCy,1,4\n")
    assert read(Frame, name, hasHeader="false", valueType="str").rows == 3


def test_repeated_labels_are_numbered():
    stderr = io.StringIO()
    found = read(Frame, saved("a,a,a_2,a\n1,2,3,4\n"), stderr)
    assert exact(found) == exact(frame(a=[1], a_3=[2], a_2=[3], a_4=[4]))
    assert "the second `a` is `a_3`" in stderr.getvalue()


def test_a_word_among_a_frames_numbers():
    assert "row 3 (line 4), column 2" in refusal(read, Frame, saved("a,b\n1,1\n2,2\n3,x\n"))
    typed = read(Frame, "x.csv", valueType=",str")
    assert exact(typed) == exact(frame(a=[1, 2, 3], b=["1", "2", "x"]))


def test_the_meta_file_decides():
    schema = [{"label": "1", "valueType": ""}, {"label": "b", "valueType": "str"}]
    found = read(Frame, saved("1,b\n2,c\n", (1, 2), "si64", schema=schema))
    assert exact(found) == exact(frame(**{"1": [2], "b": ["c"]}))
    assert exact(read(Matrix, saved("\na\n\n", (3, 1), "str"))) == exact(matrix(["", "a", ""]))
    assert exact(read(Matrix, saved("1\n\n2\n", (2, 1)))) == exact(matrix([1.0, 2]))
    pairs = saved("0,2\n1,0\n", (2, 3), "si64", numNonZeros=2)
    assert exact(read(Matrix, pairs)) == exact(matrix([[0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize("kind", [Matrix, Frame])
def test_a_meta_file_renames_no_column(kind):
    name = saved("a,price\n1,2\n", (1, 2), schema=[{"label": "a"}, {"label": "b"}])
    assert "says column 2 is `b`, but the data has `price`" in refusal(read, kind, name)
    assert read(kind, name, skipRows=1).shape == (1, 2)


@pytest.mark.parametrize("kind", [Matrix, Frame])
def test_surprises_far_down(kind):
    start = "1,2\n" * 20_000
    assert "row 20001, column 2: `x`" in refusal(read, kind, saved(start + "3,x\n"))
    assert "row 20001 has 1 cell" in refusal(read, kind, saved(start + "3\n"))
    assert "line 20001: a quote" in refusal(read, kind, saved(start + '3,"4\n5,6\n'))
    Path("x.csv").write_bytes(start.encode() + b"3,\xe9\n")
    assert "not UTF-8" in refusal(read, kind, "x.csv")
    found = read(kind, saved(start + "3,0.5\n"))
    assert (found.columns[1] if kind is Frame else found).to_host()[-1, -1] == 0.5


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_other_encodings(encoding):
    Path("x.csv").write_text("é,b\n1,2\n", encoding)
    message = refusal(read, Frame, "x.csv")
    assert "x.csv: it is not UTF-8 text" in message
    assert '"encoding"' in message
    assert exact(read(Frame, "x.csv", encoding=encoding)) == exact(frame(é=[1], b=[2]))
    Path("x.csv").write_text("é,b\n" + "1,2\n" * 999, encoding)
    assert exact(read(Matrix, "x.csv", encoding=encoding)) == exact(matrix([[1, 2]] * 999))
    assert "not in that encoding" in refusal(read, Frame, "x.csv", encoding="ascii")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delimeter": ";"}, "did you mean `delimiter`"),
        ({"hasHeader": "maybe"}, '"true" or "false"'),
        ({"encoding": "base64"}, "the name of an encoding"),
        ({"quote": "<>"}, "one ASCII character"),
        ({"skipRows": -1}, "not negative"),
        ({"valueType": "f64,f64,f32"}, "3 types"),
    ],
)
def test_bad_options(options, cause):
    assert cause in refusal(read, Matrix, saved("1,2\n"), **options)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("last", ['5,"6', '"5"0,6', 'a,"b', '"a"b,c\n'])
def test_a_stray_quote_in_the_last_row(last):
    assert "line 3: a quote is not closed" in refusal(read, Matrix, saved(f'1,2\n"3",4\n{last}'))


@pytest.mark.usefixtures("either_way")
def test_a_plus_sign_leaves_integers_integers():
    found = read(Matrix, saved('1,+2\n"+3", +4\n'))
    assert (found.to_host().dtype, found.to_host().tolist()) == (np.int64, [[1, 2], [3, 4]])
    assert "`1+2` is not a number" in refusal(read, Matrix, saved("1,+2\n3,1+2\n"))
