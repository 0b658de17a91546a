"""Each pass alone. A rewritten graph is computed by the references, so nothing is compiled."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daphne_py as dp
from daphne_kernels.fusion import fuse
from daphne_kernels.registry import OPERATIONS
from daphne_py.graph.record import Node
from daphne_py.graph.replay import cache
from daphne_py.graph.replay.epilogues import fuse_epilogues
from daphne_py.graph.replay.formulas import fuse_formulas
from daphne_py.graph.replay.graph import Given, ordered, seen
from daphne_py.graph.replay.joins import merge_joins
from daphne_py.graph.replay.layout import Cellwise, laid_out
from daphne_py.graph.replay.recipes import assigned
from daphne_py.graph.replay.rules import RULES
from daphne_py.graph.replay.views import View
from daphne_py.runtime import replay
from daphne_py.values.storage.base import Undecided
from random_networks import Network

CELLS = np.random.default_rng(0)
IMAGES = CELLS.normal(size=(2, 4, 6, 6))
WEIGHTS = {"F": CELLS.normal(size=(4, 4, 3, 3)), "v": CELLS.uniform(1, 2, 4), "M": IMAGES[0, 0]}
CONV = 'conv2d(X, P["F"], pad=1)'


class Graph:
    """The recording of `net(P, X)`, and what the evaluator gives for it."""

    def __init__(self, source, weights=WEIGHTS, images=IMAGES):
        def capture(nodes, roots, count, is_timed):
            self.recorded, self.roots, self.count = nodes, roots, count
            raise Undecided

        it = dp.Interpreter(shaped=True)
        it.update(Q=weights, X=images)
        it.run(f"P = Q; {source}")
        own = it._session.env[it._session.slots["P"]].elements
        self.arrays = [each.to_host() for each in own] + [images.reshape(len(images), -1)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(replay, "FEWEST_CELLS", 0)
            patch.setattr(cache, "HostProgram", capture)
            for operation in OPERATIONS.values():
                patch.setattr(operation, "kernels", operation.kernels[-1:])
            found = it.eval("net(P, X)")
        self.expected = found if type(found) is tuple else (found,)

    def after(self, *passes):
        self.roots = laid_out(self.recorded, self.roots, RULES)
        for each in passes:
            each(self.roots)
        values = {}
        for node in ordered(self.roots):
            values[node] = self._value(node, values).astype(node.type.dtype)
        for root, expected in zip(self.roots[: self.count], self.expected, strict=False):
            bound = 1e-12 if expected.dtype == np.float64 else 1e-5
            error = values[root].reshape(expected.shape) - expected
            assert np.linalg.norm(error) <= bound * np.linalg.norm(expected)
        return self

    def _value(self, node, values):
        if type(node) is Given:
            if node.constant is not None:
                return node.constant
            array = self.arrays[node.number]
            return array if array.strides == node.strides else array.T
        operands = [values[each] if isinstance(each, Node) else each for each in node.operands]
        if vectors := node.operation.traits.vectors:
            operands[vectors] = [e if e is None else e.ravel() for e in operands[vectors]]
        if type(node) is Cellwise:
            operands = [e.reshape(1, -1) if np.ndim(e) == 2 else e for e in operands]
        if node.operation.name == "assign":
            return assigned(False, *operands)
        run = _formula if node.operation is fuse else node.operation.reference
        return run(*operands)

    @property
    def work(self):
        """The operations that a run does, where a view that no matrix can have is a copy."""
        names = []
        for node in ordered(self.roots):
            if node.operation.name == "strided":
                names += ["copy"] * (not node.is_kept and not seen(node)[1].strides(node.shape))
            elif type(node) is not Given and not node.is_kept:
                names.append(node.operation.name)
        return names


def _formula(formula, *operands):
    values = []
    for name, dtype, inputs in formula.steps:
        if name == "operand":
            values.append(operands[inputs[0]])
        else:
            own = [values[at] for at in inputs] + [dtype] * (name == "convert")
            values.append(OPERATIONS[name].reference(*own))
    return values[-1]


def graph(body):
    return Graph(f"def net(P, X) {{ {body} }}")


ALL = merge_joins, fuse_epilogues, fuse_formulas


@pytest.mark.parametrize("seed", [*range(13, 36), 616])
def test_all_passes_keep_the_meaning_of_random_networks(seed):
    network = Network(seed)
    found = Graph(network.source, network.weights, network.input).after(*ALL)
    assert Cellwise not in map(type, ordered(found.roots))


def test_recording_shares_equal_nodes_and_drops_those_that_cannot_fail():
    found = graph(f"dead = tanh(X); checked = sqrt(abs(X)); return {CONV} + {CONV};")
    names = [node.operation.name for node in found.recorded if type(node) is not Given]
    assert (names, found.count) == (["conv2d", "add", "abs", "sqrt"], 1)


def test_only_weights_are_kept():
    found = graph('return conv2d(X, P["F"] * 2) * sum(P["M"], over=[0, 1]);')
    kept = [each.number for each in found.recorded if type(each) is Given and each.is_kept]
    assert kept == [0, 4]  # the filters and the 2


@pytest.mark.parametrize(
    ("between", "work"),
    [
        ("max_pool2d(Y, 2)", ["max_pool2d_channels_last"]),
        ("Y[0, ]", []),
        ("cat(1, slice(Y, 1, 2), slice(Y, 1, 0, 2))", ["assemble"]),
        ("pad(Y, [2, 3], 1, 2)", ["assemble"]),
        ('pad(Y, 2, 2, 2, "reflect")', ["assemble"]),
        ("mean(Y, over=[2, 3])", ["avg_pool2d_channels_last"]),
        ("upsample2d(Y, 2)", ["copy"]),
        ("reshape(permute(reshape(Y, 2, 2, 2, 36), 0, 2, 1, 3), dims(Y))", ["copy"]),
        ("permute(layer_norm(permute(Y, 0, 2, 3, 1)), 0, 3, 1, 2)", ["normalize"]),
    ],
)
def test_channels_stay_last_between_layers(between, work):
    found = graph(f"Y = {CONV}; X = {between}; return permute({CONV}, 0, 2, 3, 1);")
    assert found.after(merge_joins).work == ["copy", "fused_conv2d", *work, "fused_conv2d"]


def test_joins_of_joins_become_one():
    body = "Y = relu(X); return cat(1, Y, X, Y, tanh(X));"
    assert graph(body).after().work.count("assemble") == 3
    assert graph(body).after(merge_joins).work.count("assemble") == 1


def test_an_epilogue_takes_batch_norm_a_residual_and_an_activation():
    norm = f'batch_norm2d({CONV}, P["v"], P["v"], P["v"], P["v"])'
    found = graph(f"Y = {norm} + X; return Y * sigmoid(Y);").after(fuse_epilogues)
    (layer,) = [each for each in ordered(found.roots) if each.operation.name == "fused_conv2d"]
    steps = [step.name for step in layer.operands[4] if step.name != "operand"]
    assert steps == ["subtract", "multiply", "add", "add", "sigmoid", "multiply"]
    assert set(found.work) == {"copy", "fused_conv2d"}


def test_an_epilogue_ends_at_a_value_that_is_read_again():
    found = graph('Y = relu(X[, :6] @ P["M"]); return Y, tanh(Y);').after(fuse_epilogues)
    assert found.work == ["fused_linear", "tanh"]


def test_a_remaining_chain_is_one_formula():
    found = graph("Y = layer_norm(X); return gelu(Y * Y + X) - 1;").after(fuse_formulas)
    assert found.work == ["normalize", "fuse"]


@settings(max_examples=25)
@given(st.data())
def test_views_agree_with_numpy(data):
    dims = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    memory = np.arange(math.prod(dims))
    cells, view = memory.reshape(dims), View.plain(memory.size)
    for _ in range(4):
        cells = cells.reshape(data.draw(st.permutations(cells.shape)))
        order = data.draw(st.permutations(range(cells.ndim)))
        starts = [data.draw(st.integers(0, size - 1)) // 2 for size in cells.shape]
        ranges = tuple(map(slice, starts, cells.shape))
        for moved, expected in (
            (view.sliced(cells.shape, ranges), cells[ranges]),
            (view.permuted(cells.shape, order), cells.transpose(order)),
        ):
            if moved:
                assert moved.cells(memory).ravel().tolist() == expected.ravel().tolist()
        if moved:
            cells, view = expected, moved
