import numpy as np
import pandas as pd
import pytest

import daphne_py as dp


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series([1, 2], index=pd.Index(["a", "b"], name="key")), [1, 2]),
        (pd.Series([1, None], dtype="Int64"), [1, np.nan]),
        (pd.Series(["a", None], dtype="category"), ["a", ""]),
        (pd.Categorical([5, None, 5]), [5, np.nan, 5]),
        (pd.cut(pd.Series([1, 9, 20]), [0, 5, 10]), ["(0, 5]", "(5, 10]", ""]),
        (pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]),
        (pd.to_timedelta(["1.5s", None, "-1D"]), [1.5, np.nan, -86400]),
    ],
)
def test_a_series_is_the_column_that_a_table_would_have(series, expected):
    table = pd.DataFrame({"c": series})
    found = dp.run('Y = as.matrix(F["c"]);', {"X": series, "F": table})
    for name in "XY":
        assert found[name].shape == (len(expected), 1)
        np.testing.assert_equal(found[name].ravel().tolist(), expected)
    assert table["c"].dtype == series.dtype


def test_a_series_is_never_written_and_later_writes_do_not_show():
    series, it = pd.Series([1.0, 2.0]), dp.Interpreter()
    it["X"] = series
    it.run("Y = X; X[0, 0] = 9;")
    series[1] = 7
    assert (series.tolist(), it["Y"].tolist()) == ([1, 7], [[1], [2]])


def test_a_list_of_numbers_is_a_list_that_serves_as_a_column():
    script = "n = length(L); s = mean(L) + sum(t(L) @ (L * 2)); Y = as.f32(L)[rows, ];"
    found = dp.run(script, {"L": [1, 2, 3.0], "rows": [2, 0]})
    assert (found["L"], found["n"], found["s"]) == ([1, 2, 3.0], 3, 30)
    assert found["Y"].tolist() == [[3], [1]]
