"""What leaves the first dim alone stays on the workers."""

import dask.array as da
import dask.config
import numpy as np

import daphne_py as dp

CELLS = np.random.default_rng(0).random((40, 3, 4, 5))
EXPRESSIONS = [
    "reshape(reshape(X, -1, 5), 40, 6, 10)",
    "permute(X, 0, 3, 1, 2)",
    "slice(X, 2, 1, 3)",
    "take(X, -1, [4, 0, 0])",
    'pad(X, 3, 1, 2, "reflect")',
    "cat(2, X, X)",
    "X / sum(X, over=[1, 3]) - mean(X, over=[0, 2])",
    "cumSum(X, over=2)",
    "tril(X)",
    "matmul(X, permute(X, 0, 1, 3, 2))",
    "matmul(X, fill(2.0, 5, 3))",
]


def test_nothing_is_gathered(twins, gathered):
    twins.spread["X"], twins.local["X"] = da.from_array(CELLS, (7, 2, 4, 5)), CELLS
    for expression in EXPRESSIONS:
        twins.run(f"Y = {expression}; d = dims(Y);")
        assert twins.is_split("Y"), expression
        twins.require_same("Y")
        twins.require_same("d")
        assert not [shape for shape in gathered if np.prod(shape) >= CELLS.size // 2], expression


def test_a_dask_array_comes_back_with_its_dims(client):
    with dask.config.set({"daphpy.threshold": 1024}):
        it = dp.Interpreter(dask=client, shaped=True)
    found = it.call("permute", da.from_array(CELLS, 10), 0, 2, 3, 1)
    np.testing.assert_array_equal(found.compute(scheduler=client), CELLS.transpose(0, 2, 3, 1))
