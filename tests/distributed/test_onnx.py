"""An imported model takes a batch that is split among the workers."""

import dask.array as da
import dask.config

import daphne_py as dp
from onnx_import.support import hybrid, require_results


def test_a_split_batch(client):
    model, feed = hybrid()
    with dask.config.set({"daphpy.threshold": 64, "daphpy.block-size": 2048}):
        network = dp.load_onnx(model, dask=client)
    found = network(**{name: da.from_array(cells, {0: 12}) for name, cells in feed.items()})
    assert isinstance(found[0], da.Array)
    require_results(dask.compute(*found, scheduler=client), model, feed)
