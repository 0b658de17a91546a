"""The relational builtins and the same operations in SQL, against plain loops."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daphne_py.builtins.data import relational
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F32, F64, SI64, STR, UI64
from effort import examples

KEYS = {SI64: [-2, 0, 1, 2, 2**40], F64: [-0.5, 0.0, 2.0, np.nan], STR: ["a", "B", "ab", "é"]}


@st.composite
def tables(draw):
    key_type = draw(st.sampled_from(list(KEYS)))
    rows = st.lists(st.tuples(st.sampled_from(KEYS[key_type]), st.integers(0, 2)), max_size=7)
    return key_type, draw(rows), draw(rows)


def frame(rows, key_type, labels):
    columns = [
        Matrix(np.array([row[at] for row in rows], each.dtype).reshape(-1, 1), each)
        for at, each in enumerate((key_type, SI64))
    ]
    return Frame(labels, columns)


def plain(rows):
    """None stands for NaN and for the empty string, so that rows compare."""
    return [tuple(None if cell != cell or cell == "" else cell for cell in row) for row in rows]


def rows_of(result):
    return plain(zip(*(column.flat().tolist() for column in result.columns), strict=True))


def by_key(rows):
    return sorted(rows, key=lambda row: (row[0] is None, row[0] or 0, *row[1:]))


def expectations(left, right):
    def partners(row):
        return [other for other in right if other[0] == row[0]]

    outer = [row + other for row in left for other in partners(row) or [(None, None)]]
    alone = [(None, None, *other) for other in right if all(row[0] != other[0] for row in left)]
    lefts, rights = set(plain(left)), set(plain(right))
    totals = [(key, sum(v for k, v in plain(left) if k == key)) for key in dict(plain(left))]
    return {
        "cartesian": [row + other for row in left for other in right],
        "inner": [row + other for row in left for other in partners(row)],
        "left": outer,
        "full": outer + alone,
        "anti": [row for row in left if not partners(row)],
        "anti on both": [r for r in left if all(r[1] != other[1] for other in partners(r))],
        "group": by_key(totals),
        "intersect": by_key(lefts & rights),
        "merge": by_key(lefts | rights),
        "except": by_key(lefts - rights),
    }


@examples(60)
@given(tables())
def test_builtins(case):
    key_type, left, right = case
    lhs, rhs = frame(left, key_type, "kv"), frame(right, key_type, "jw")
    results = {
        "cartesian": relational.cartesian(None, lhs, rhs),
        "inner": relational.inner_join(None, lhs, rhs, "k", "j"),
        "left": relational.left_outer_join(None, lhs, rhs, 0, 0),
        "full": relational.full_outer_join(None, lhs, rhs, "k", "j"),
        "anti": relational.anti_join(None, lhs, rhs, 0, 0),
        "anti on both": relational.anti_join(None, lhs, rhs, 0, 1, 0, 1),
        "group": relational.group_sum(None, lhs, "k", "v"),
        "intersect": relational.intersect(None, lhs, rhs),
        "merge": relational.merge(None, lhs, rhs),
        "except": relational.except_(None, lhs, rhs),
    }
    for name, expected in expectations(left, right).items():
        assert rows_of(results[name]) == plain(expected), name

    matched = [at for at, row in enumerate(left) if any(row[0] == other[0] for other in right)]
    keys, positions = relational.semi_join(None, lhs, rhs, "k", "j")
    assert (rows_of(keys), list(positions.flat())) == ([left[at][:1] for at in matched], matched)
    firsts = [at for at in matched if all(row[0] != left[at][0] for row in left[:at])]
    sums, positions = relational.group_join(None, lhs, rhs, "k", "j", "w")
    totals = [(left[at][0], sum(w for j, w in right if j == left[at][0])) for at in firsts]
    assert (rows_of(sums), list(positions.flat())) == (totals, firsts)


@pytest.mark.parametrize(
    ("left", "right", "right_type"),
    [(2**24 + 1, 2**24, F32), (2**53 + 1, 2**53, F64), (-1, 2, UI64)],
)
def test_promotion_changes_no_key(left, right, right_type):
    lhs, rhs = frame([(left, 0)], SI64, "kv"), frame([(right, 0)], right_type, "jw")
    assert relational.inner_join(None, lhs, rhs, "k", "j").rows == 0
    assert rows_of(relational.merge(None, lhs, rhs)) == sorted([(left, 0), (right, 0)])


def test_what_would_be_rounded_is_refused():
    lhs, rhs = frame([(1, 0), (-1, 0)], SI64, "kv"), frame([(1, 2**53 + 1)], SI64, "jw")
    with pytest.raises(DaphneError, match="would round 9007199254740993"):
        relational.left_outer_join(None, lhs, rhs, 0, 0)
    with pytest.raises(DaphneError, match="no type holds both"):
        relational.merge(None, lhs, frame([(2**64 - 1, 0)], UI64, "jw"))


QUERIES = {
    "cartesian": "SELECT * FROM l, r",
    "inner": "SELECT * FROM l JOIN r ON l.k = r.j",
    "left": "SELECT * FROM l LEFT JOIN r ON l.k = r.j",
    "full": "SELECT * FROM l FULL JOIN r ON l.k = r.j",
    "anti": "SELECT * FROM l WHERE NOT EXISTS (SELECT * FROM r WHERE r.j = l.k)",
    "group": "SELECT *, sum(v) FROM l GROUP BY k",
    "intersect": "SELECT * FROM l INTERSECT SELECT * FROM r",
    "merge": "SELECT * FROM l UNION SELECT * FROM r",
    "except": "SELECT * FROM l EXCEPT SELECT * FROM r",
}


@examples(10)
@given(tables())
def test_queries(case):
    key_type, left, right = case
    site = Site(Context(io.StringIO()), None, None)
    relational.register_view(site, "l", frame(left, key_type, "kv"))
    relational.register_view(site, "r", frame(right, key_type, "jw"))
    expected = expectations(left, right)
    for name, query in QUERIES.items():
        assert rows_of(relational.sql(site, query)) == plain(expected[name]), name
