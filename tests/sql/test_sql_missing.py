"""NaN is NULL to a query, whether a view holds it or the query computes it."""

import itertools
import math

import numpy as np
import pytest
from sqlglot import exp

from daphne_kernels.system import threads
from daphne_py.diagnostics import DaphneError
from daphne_py.formats.tables import of_cells
from daphne_py.sql import engine
from daphne_py.sql.query import run_query
from daphne_py.values.frame import Frame

NAN, INF = np.nan, np.inf


def answer(query, **columns):
    cells = [of_cells(np.array(each).reshape(-1, 1)) for each in columns.values()]
    result = run_query(query, {"t": Frame(columns, cells)})
    return [column.flat().tolist() for column in result.columns]


# Each gives 3, NaN, 1, NaN and 8.
SOURCES = {
    "f64": ("x", [3, NAN, 1, NAN, 8]),
    "f32": ("x", np.array([3, NAN, 1, NAN, 8], np.float32)),
    "arithmetic": ("(x * x / x)", [3.0, 0, 1, INF, 8]),
    "function": ("sqrt(x)", [9, -1, 1, -4, 64]),
    "text": ("CAST(x AS DOUBLE)", np.array(["3", "nan", "1", "NaN", "8"], object)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_clause_sees_null(source):
    value, cells = SOURCES[source]
    for query, expected in {
        "SELECT median(@), count(@), count(*), sum(@), avg(@), max(@) FROM t": [3, 3, 5, 12, 4, 8],
        "SELECT coalesce(@, 0), @ > 2 FROM t": [3, 0, 1, 0, 8, 1, NAN, 0, NAN, 1],
        "SELECT id FROM t WHERE @ IS NULL AND isnan(@) AND NOT (isfinite(@) OR isinf(@))": [1, 3],
        "SELECT id FROM t WHERE trunc(@) > 2": [0, 4],
        "SELECT id FROM t WHERE @ <> 3": [2, 4],
        "SELECT id FROM t WHERE @ NOT BETWEEN 4 AND 2": [2, 4],
        "SELECT id FROM t ORDER BY @ DESC": [4, 0, 2, 1, 3],
        "SELECT id FROM t ORDER BY @ NULLS FIRST": [1, 3, 2, 0, 4],
        "SELECT @ + 1, count(*) FROM t GROUP BY @": [2, 4, 9, NAN, 1, 1, 1, 2],
        "SELECT DISTINCT @ FROM t": [1, 3, 8, NAN],
        "SELECT sum(@) OVER (ORDER BY id) FROM t": [3, 3, 4, 4, 12],
        "SELECT sum(@) FILTER (id > 0) FROM t": [9],
        "WITH u AS (SELECT id, @ AS v FROM t) SELECT a.id FROM u a JOIN u b USING (v)": [0, 2, 4],
    }.items():
        found = answer(query.replace("@", value), id=range(5), x=cells)
        np.testing.assert_array_equal(np.concatenate(found), expected, query)


def test_no_function_of_duckdb_lets_nan_through():
    with engine.connect(1) as connection:
        functions = connection.execute(
            "SELECT DISTINCT function_name, len(parameters), function_type = 'aggregate' "
            "FROM duckdb_functions() WHERE return_type = 'DOUBLE' AND function_name >= 'a' "
            "AND list_distinct(parameter_types) = ['DOUBLE'] AND len(parameters) < 3"
        ).fetchall()
    assert len(functions) > 50
    x, y = np.array([*itertools.product([-INF, -2, 0, 2, INF], repeat=2)]).T
    for name, count, is_aggregate in functions:
        call = f"{name}({', '.join('xy'[:count])})"
        call += " OVER (ORDER BY y ROWS 4 PRECEDING)" * is_aggregate
        try:
            [texts] = answer(f"SELECT CAST({call} AS TEXT) FROM t", x=x, y=y)
        except DaphneError:
            continue  # it refuses such arguments
        assert not {"nan", "-nan"} & set(texts), name


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT coalesce(sum(x / 0), 7) FROM t GROUP BY id < 9", [7]),
        ("SELECT coalesce(CAST('nan' AS FLOAT), 7)", [7]),
        ("SELECT count(x / (SELECT min(x) + 1 FROM t)) FROM t", [2]),
        ("SELECT DATE '2024-03-01' - DATE '2024-02-01'", [29]),
        ("SELECT median(s) FROM (SELECT 'nan' AS s)", ["nan"]),
        (f"SELECT {'coalesce(1 / ' * 30}x{' * x, 5)' * 30} AS v FROM t WHERE id = 1", [0]),
        (f"SELECT {'sqrt(' * 30}x{')' * 30} AS v FROM t GROUP BY 1", [0, 1, NAN]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_computed_values(query, expected):
    np.testing.assert_array_equal(answer(query, id=range(3), x=[-1.0, 0, 1])[0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formula", ["x * x * x - y * y * y", "-x / abs(y) * 0"])
def test_a_formula_goes_unchecked_only_if_it_cannot_be_nan(formula, dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max / 2
    for pair in itertools.product([0, -2, tiny, 1e20, huge, INF, NAN], repeat=2):
        x, y = (np.array([each, 3], dtype) for each in pair)
        [texts] = answer(f"SELECT CAST({formula} AS TEXT) FROM t", x=x, y=y)
        assert "nan" not in texts[0], pair
        assert texts[1]


def test_large_sums_skip_nan_on_any_number_of_threads():
    x = np.random.default_rng(0).normal(size=200_000)
    x[::7] = x[:40_000] = NAN
    known, found = x[~np.isnan(x)], []
    for count in (1, 3):
        token = threads.limit.set(count)
        try:
            found.append(answer("SELECT sum(x), avg(x * 2) FROM t", x=x))
        finally:
            threads.limit.reset(token)
    assert found[0] == found[1]
    expected = [math.fsum(known), 2 * math.fsum(known) / len(known)]
    np.testing.assert_allclose(np.ravel(found[0]), expected, rtol=1e-15)


def test_a_long_list_is_rewritten_in_one_piece(monkeypatch):
    """sqlglot renumbers a whole list whenever one of its items is set."""
    renumbered, original = [], exp.In.set

    def counting(self, *arguments, **options):
        renumbered.append(len(self.expressions))
        original(self, *arguments, **options)

    monkeypatch.setattr(exp.In, "set", counting)
    choices = ", ".join(f"{number}.5" for number in range(500))
    assert answer(f"SELECT x FROM t WHERE x IN ({choices})", x=[1, 499.5, NAN]) == [[499.5]]
    assert sum(renumbered) < 20 * 500


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT DATE '2024-02-28' + 2", "2024-03-01"),
        ("SELECT n + CAST(d AS DATE) FROM t", "2024-01-02"),
        ("SELECT (d::DATE + n) - n * 2 + 1 FROM t", "2023-12-28"),
        ("SELECT v - n FROM (SELECT make_date(2024, 1, 1) AS v, n FROM t)", "2023-12-29"),
        ("SELECT d::DATE + n, count(*) FROM t GROUP BY d::DATE + n", "2024-01-02"),
        ("SELECT DATE '2024-01-01' - d::DATE + 5000000000 FROM t", 5000000002),
    ],
)
def test_days_are_added_to_dates(query, expected):
    assert answer(query, d=np.array(["2023-12-30"], object), n=[3])[0] == [expected]
