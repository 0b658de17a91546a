"""An imported script is replayed as a whole, and runs on a GPU."""

import pytest

import daphne_py as dp
from daphne_py.graph.replay.cache import Replayer
from daphne_py.runtime import replay
from onnx_import.support import hybrid, require_results
from script_cases import cuda_device


@pytest.fixture
def replayed(monkeypatch):
    """For each call that was offered, whether it was replayed."""
    outcomes, results = [], Replayer.results

    def noting(*args):
        outcomes.append((found := results(*args)) is not None)
        return found

    monkeypatch.setattr(Replayer, "results", noting)
    monkeypatch.setattr(replay, "FEWEST_CELLS", 0)
    return outcomes


def test_forward_is_one_replay(replayed):
    model, feed = hybrid()
    require_results(dp.load_onnx(model, threads=1)(**feed), model, feed)
    assert replayed == [True]


@pytest.mark.parametrize("jit", [False, True])
def test_on_a_gpu(replayed, jit):
    model, feed = hybrid()
    with cuda_device():
        found = [each.get() for each in dp.load_onnx(model, device="cuda", jit=jit)(**feed)]
    require_results(found, model, feed)
    assert replayed == [True] * jit
