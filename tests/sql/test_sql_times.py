import numpy as np
import pyarrow as pa
import pytest

import daphne_py as dp

SPAN = "(CAST(b AS TIMESTAMP) - CAST(a AS TIMESTAMP))"


def column(expression, rest="WHERE n < 2"):
    it = dp.Interpreter()
    a = ["2024-02-28 10:00:00", "2024-02-28", "2024-01-01T10:00:00+02:00", ""]
    b = ["2024-02-28 10:30:00.5", "2024-03-01", "2024-01-01 10:00:00Z", "2024-01-01"]
    it.call("registerView", "f", pa.table({"a": a, "b": b, "n": range(4)}))
    return it.call("sql", f"SELECT {expression} AS x FROM f {rest}")["x"].to_pylist()


def test_strings_are_read_with_their_offsets_and_an_empty_one_is_missing():
    np.testing.assert_equal(column("b - a", ""), [1800.5, 172800, 7200, np.nan])


@pytest.mark.parametrize("span", ["(b - a)", SPAN])
def test_a_difference_serves_as_seconds(span):
    assert column(span) == [1800.5, 172800]
    assert column(f"{span} / 3600") == [1800.5 / 3600, 48]
    assert column(f"{span} > 3600") == [0, 1]
    assert column(f"avg({span}) / 2 + sum({span})") == [174600.5 * 1.25]
    assert column("n", f"WHERE n < 2 GROUP BY n, {span} ORDER BY {span} DESC") == [1, 0]


def test_a_difference_of_timestamps_is_still_an_interval():
    assert column(f"epoch({SPAN} * 2)") == [3601, 345600]
    assert column(f"{SPAN} > INTERVAL 1 HOUR") == [0, 1]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [("b - 'soon'", "soon"), ("INTERVAL 1 MONTH", "months"), ("b - 1", "`+`")],
)
def test_what_is_no_number_of_seconds(expression, cause):
    with pytest.raises(dp.DaphneError) as caught:
        column(expression)
    assert cause in caught.value.message
