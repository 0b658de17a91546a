"""`grad` on split matrices: the rules are the host's, and the large values stay on the workers."""

import numpy as np
import pytest

from gradients.cases import CASES
from gradients.test_rules import drawn, script


def test_a_regression_gathers_nothing_large(twins, gathered):
    twins.run("""
        X = rand(600, 8, -1.0, 1.0, 1, 1); y = rand(600, 1, 0.0, 1.0, 1, 2) > 0.5;
        def loss(P, X, y) {
            Z = tanh(X @ P["W"] + P["b"]);
            return mean((sum(Z * Z, 0) - y) ^ 2) + sum(abs(P["W"])) + aggMax(Z);
        }
        def ofData(X, P, y) { return loss(P, X, y); }
        P = dict("W", rand(8, 4, -1.0, 1.0, 1, 3), "b", fill(0.1, 1, 4));
    """)
    twins.run('G = grad(loss, P, X, y); dW = G["W"]; db = G["b"]; dX = grad(ofData, X, P, y);')
    assert twins.is_split("dX")
    assert not any(600 in shape for shape in gathered)
    for name in ("dW", "db", "dX"):
        twins.require_same(name)


# Group normalization and a convolution's bias have strategies of their own.
SOME_CASES = [
    each
    for at, each in enumerate(CASES)
    if at % 7 == 0 or "group_norm" in each.body or "conv2d(X, W, b" in each.body
]


@pytest.mark.parametrize("case", SOME_CASES, ids=lambda case: case.body[:60])
def test_the_table_on_split_matrices(client, make_twins, case):
    twins = make_twins(client, threshold=16, **{"block-size": 64})
    twins.run(script(case))
    for each in (twins.spread, twins.local):
        each["P"] = drawn(case, 1)
    # Adding zeros that the workers make moves a matrix there.
    matrices = [name for name, cells in drawn(case, 1).items() if np.ndim(cells)]
    for name in matrices:
        twins.run(f'X = P["{name}"]; P["{name}"] = X + fill(0.0, nrow(X), ncol(X));')
    twins.run("G = gradient(P);")
    for name in case.dims:
        twins.run(f'one = G["{name}"];')
        twins.require_same("one")
