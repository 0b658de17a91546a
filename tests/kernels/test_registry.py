"""The table of kernels, the three answers, hints, and what is reported."""

import numpy as np
import pytest

import daphne_py as dp
from conv_cases import Case, shape
from daphne_kernels import catalog
from daphne_kernels.errors import KernelError
from daphne_kernels.reference import (
    chains,  # noqa: F401 (it declares operations)
    convolution,
)
from daphne_kernels.registry import OPERATIONS, Assisted, Cannot, Kernel, Operation, Slower
from kernel_choice import what_ran


def answering(**answers):
    kernels = (Kernel(name, lambda x, answer=answer: answer) for name, answer in answers.items())
    return Operation("test", None).elsewhere(lambda x, out=None: "last", "reference", *kernels)


def test_every_entry_of_the_table_loads_and_belongs_to_an_operation():
    for name, entries in catalog.KERNELS.items():
        assert all(callable(Kernel(*entry).answer) for entry in entries)
        assert name in OPERATIONS


def test_a_hinted_bind_takes_the_transpose_of_an_earlier_one():
    cells = np.arange(6400.0).reshape(80, 80)
    script = "A = rbind(rbind(X[:78, ], X[78, ]), X[79, ]); Y = rbind::append(t(A), X[0, ]);"
    np.testing.assert_array_equal(dp.run(script, {"X": cells})["Y"], np.vstack([cells.T, cells[0]]))


def test_the_first_kernel_that_does_not_decline_runs():
    operation = answering(a=Cannot("no"), b=Slower("no", lambda x: "b"), c=lambda x: "c")
    assert (operation(0), what_ran(operation, 0)) == ("c", "c")


def test_a_hint_overrides_only_slower():
    operation = answering(a=Cannot("it is odd"), b=Slower("no", lambda x: "b"))
    assert operation(0, hint="b") == "b"
    with pytest.raises(KernelError, match="test::a cannot be used: it is odd"):
        operation(0, hint="a")
    with pytest.raises(KernelError, match="it has: a, b, reference"):
        operation(0, hint="c")


@pytest.mark.parametrize("hint", [None, "a"])
def test_hard_data_goes_on_to_the_next_kernel(hint):
    operation = answering(a=lambda x: Cannot("it is hard", hard_data=True), b=Slower("no", None))
    assert operation(0, hint=hint) == "last"
    assert what_ran(operation, 0, hint=hint) == "reference (not a: it is hard)"


def test_a_kernel_that_had_help_says_so():
    operation = answering(a=lambda x: Assisted("both", "b"))
    assert (operation(0), what_ran(operation, 0)) == ("both", "a (with b on hard data)")


def test_compiling_waits_until_the_callers_own_calls_would_have_repaid_it():
    operation, savings = answering(a=Slower("compiling", lambda x: "a", repays=0.4)), {}
    assert [operation(0, savings=savings) for _ in range(4)] == ["last", "last", "a", "a"]
    assert operation(0, savings={}) == "last"


def test_the_profile_names_the_convolution_that_really_ran():
    case = Case.random(shape(32, 32, (64, 3, 1, 1), (64, 3, 1, 1)), backward=False)
    hot = case.images.copy()
    hot[0, 2000] = 1e12
    for images, filters, expected in [
        (case.images, case.filters, "conv2d::winograd\n"),
        (hot, case.filters, "conv2d::winograd (with direct on hard data)\n"),
        (case.images.round(), case.filters.round(), "conv2d::direct (not winograd: whole numbers"),
    ]:
        it = dp.Interpreter(profile=True)
        it["X"], it["W"] = images, filters
        it.run("Y, P, Q = conv2d(X, W, 2, 32, 64, 64, 3, 3, 1, 1, 1, 1);")
        assert expected in it.profile_report()


@pytest.mark.parametrize("rows", [0, 1, 3])
@pytest.mark.parametrize(
    "call",
    [
        "Y = relu::generated(X)",
        "Y = relu::generated(t(X))",
        "Y = sum::generated(X, 1)",
        "Y = exp::generated(X)",
        "Y = cbind::append(X, X)",
        "Y = rbind::append(t(X), t(X))",
        "Y = biasAdd::generated(X, [1.0, 2.0])",
        "Y = affine::blocks(X, t(X), fill(1.0, 1, nrow(X)))",
        "Y, P, Q = max_pool2d::generated(X, nrow(X), 2, 2, 2, 2, 2, 1, 1, 0, 0)",
    ],
)
def test_a_hint_works_at_any_size(call, rows):
    inputs = {"X": np.linspace(-1, 1, rows * 8).reshape(rows, 8)}
    name, _, rest = call.partition("::")
    plain = f"{name}({rest.partition('(')[2]};"
    np.testing.assert_allclose(dp.run(f"{call};", inputs)["Y"], dp.run(plain, inputs)["Y"])


@pytest.mark.parametrize("images", [0, 1])
@pytest.mark.parametrize("hint", ["depthwise", "sparse", "winograd", "direct", "im2col"])
def test_a_hinted_convolution_runs_on_a_single_cell(hint, images):
    geometry = shape(1, 1, (1, 3, 1, 1), (1, 3, 1, 1))
    cells, weights = np.full((images, 1), 1.5), np.linspace(0.1, 0.9, 9)[None]
    for operation, others in [
        (convolution.conv2d, (weights, None)),
        (convolution.conv2d_backward_data, (weights, None)),
        (convolution.conv2d_backward_filter, (cells,)),
    ]:
        operands = cells, *others, geometry
        np.testing.assert_allclose(operation(*operands, hint=hint), operation.reference(*operands))
        assert hint in what_ran(operation, *operands, hint=hint)
