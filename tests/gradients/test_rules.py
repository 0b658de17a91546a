"""Every gradient rule against finite differences in f64, to the second derivative."""

import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels import epilogues  # noqa: F401 (it declares operations)
from daphne_kernels.reference import chains  # noqa: F401 (it declares operations)
from daphne_kernels.registry import OPERATIONS
from daphne_py.builtins.gradients.tape import Tape
from daphne_py.graph.replay import cache  # noqa: F401 (its passes declare operations)
from daphne_py.values.taped import source_of
from gradients.cases import CASES, DISCRETE, SCALAR, WITHOUT_RULE
from script_cases import cuda_device

STEP = 1e-6
every_case = pytest.mark.parametrize("case", CASES, ids=[each.body[:60] for each in CASES])


def script(case):
    """`loss` is not linear in the result, so that each rule is also differentiated for `d`."""
    names = ", ".join(case.dims)
    members = [
        f'P["{name}"]' if dims is SCALAR else f'reshape(P["{name}"], {", ".join(map(str, dims))})'
        for name, dims in case.dims.items()
    ]
    return f"""
        def tested({names}) {{ {case.body} }}
        def loss(P) {{
            Y = as.matrix(tested({", ".join(members)}));
            Y = reshape(Y, ncell(Y), 1);
            return sum(sin(Y / (1 + sqrt(1 + Y * Y)) + castLike(seq(1, nrow(Y)), Y)));
        }}
        def gradient(P) {{ return grad(loss, P); }}
        def slope(P, V) {{
            G = grad(loss, P);
            return {" + ".join(f'sum([0] + G["{name}"] * V["{name}"])' for name in case.dims)};
        }}
        def curvature(P, V) {{ return grad(slope, P, V); }}
    """


def prepared(case, device="cpu"):
    interpreter = dp.Interpreter(device)
    interpreter.run(script(case))
    return interpreter


def drawn(case, seed, dtype=np.float64):
    random = np.random.default_rng(seed)
    return {
        name: dtype(random.uniform(0.2, 0.9, dims and (dims[0], np.prod(dims[1:], dtype=int))))
        for name, dims in case.dims.items()
    }


def moved(point, direction, step):
    return {name: point[name] + step * direction[name] for name in point}


def assert_close(found, expected, tolerance):
    assert list(found) == list(expected)
    scale = max(np.abs(each).max() for each in expected.values())
    for name, cells in expected.items():
        assert np.shape(found[name]) == np.shape(cells)
        np.testing.assert_allclose(found[name], cells, 0, tolerance * scale, err_msg=name)


@every_case
def test_first_and_second_derivatives(case):
    call, point = prepared(case).call, drawn(case, 1)
    gradient = call("gradient", point)
    assert any(np.any(each) for each in gradient.values()), "the case has no gradient to check"
    signed = {name: cells - 0.5 for name, cells in drawn(case, 2).items()}
    for name in point:  # along a random direction, which any wrong cell would show in
        direction = {other: signed[other] * (other == name) for other in point}
        up, down = (call("loss", moved(point, direction, step)) for step in (STEP, -STEP))
        slope = np.sum(gradient[name] * signed[name])
        assert slope == pytest.approx((up - down) / (2 * STEP), rel=1e-6, abs=1e-8), name
    up, down = (call("gradient", moved(point, signed, step)) for step in (STEP, -STEP))
    expected = {name: (up[name] - down[name]) / (2 * STEP) for name in point}
    assert_close(call("curvature", point, signed), expected, 1e-5)


@every_case
def test_f32_and_the_gpu_agree(case):
    call = prepared(case).call
    expected = call("gradient", drawn(case, 1))
    in_f32 = call("gradient", drawn(case, 1, np.float32))
    assert all(np.asarray(each).dtype == np.float32 for each in in_f32.values() if np.ndim(each))
    assert_close(in_f32, expected, 2e-4)
    with cuda_device():
        found = prepared(case, "cuda").call("gradient", drawn(case, 1))
        on_host = {
            name: each.get() if hasattr(each, "get") else each for name, each in found.items()
        }
    assert_close(on_host, expected, 1e-10)


def test_the_table_has_every_operation(monkeypatch):
    taped, apply = set(), Tape.apply

    def watched(tape, site, operation, operands, specs):
        if tape.depth and any(map(source_of, operands)):
            taped.add(operation.name)
        return apply(tape, site, operation, operands, specs)

    monkeypatch.setattr(Tape, "apply", watched)
    for case in CASES:
        prepared(case).call("curvature", drawn(case, 1), drawn(case, 2))
    with_rule = {name for name, operation in OPERATIONS.items() if operation.gradient}
    assert with_rule - taped == set()
    assert set(OPERATIONS) - with_rule == WITHOUT_RULE | DISCRETE
