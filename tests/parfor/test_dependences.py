"""What `check` says of a `parfor`."""

import pytest

import daphne_py as dp

HEAD = """
X = fill(1.0, 40, 4); L = createList(1, 2, 3); s = 0; b = 2;
def pure(x) { return x + 1; }
def stamp(x = now()) { return x; }
def indirect(x) { return stamp() + x; }
"""


def findings(body):
    return [
        each.message for each in dp.Interpreter().check(f"{HEAD}parfor (i in 1:2) {{ {body} }}")
    ]


@pytest.mark.parametrize(
    "body",
    [
        "X[i, ] = X[i, ] * nrow(X);",
        "X[, i] = cumSum(X[, i]);",
        "for (j in 1:3) X[i, j] = X[i, j - 1] + pure(j);",
        "X[2 * i, ] = X[2 * i + 1, ];",
        "lo = i * b; hi = min(lo + b, nrow(X)); X[lo:hi, ] = X[lo:hi, ] + 1;",
        "for (j in 0:1) X[i * 2 + j, 0] = j;",
        "L[i] = L[i] + 1;",
        "s = i; print(s); if (s > 5) continue; while (true) break;",
    ],
)
def test_independent(body):
    assert findings(body) == []


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = s + i;", "`s` passes from one iteration to the next"),
        ("if (i > 1) s = 1; print(s);", "`s` passes"),
        ("L = append(L, i);", "`L` passes"),
        ("X[, ] = fill(2.0, 40, 4);", "`X` passes"),
        ("X[i, ] = X[i - 1, ];", "what another writes to `X`"),
        ("X[i:i + 2, ] = X[i:i + 2, ] + 1;", "writes to `X`"),
        ("X[i, 0] = X[0, i];", "writes to `X`"),
        ("X[i, 0] = sum(X);", "writes to `X`"),
        ("X[0, 0] = X[0, 0] + i;", "writes to `X`"),
        ("k = i; k = 1; X[k, 0] = X[k, 0] + 1;", "writes to `X`"),
        ("X[pure(i), 0] = 1;", "a position in `X` depends on `pure`"),
        ("X[sample(4, 1, false, -1), 0] = 1;", "depends on `sample`"),
        ("if (i > 1) break;", "`break` decides"),
        ('write(X, "x.csv");', "`write` reaches outside"),
        ("X[i, 0] = indirect(i);", "`now` reaches outside"),
        ("X[i, ] = map(fill(1.0, 1, 4), indirect);", "`now` reaches outside"),
    ],
)
def test_tied(body, reason):
    (message,) = findings(body)
    assert message.startswith("the `parfor` of line 6 runs as `for`: ")
    assert reason in message
