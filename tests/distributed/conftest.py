"""Two real worker processes, and settings that make small matrices count as large."""

import io

import dask.config
import distributed
import numpy as np
import pytest

import daphne_py as dp
from daphne_kernels.distributed.split import Split


def start_cluster(folder, workers, **options):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
        **options,
    )


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("dask"), 2) as started:
        yield started


@pytest.fixture(scope="session")
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def own_cluster(tmp_path):
    """For a test that leaves no usable cluster behind."""
    return lambda **options: start_cluster(tmp_path, 1, **options)


class Twins:
    """Runs the same text with and without Dask."""

    def __init__(self, client, **settings):
        settings = {"threshold": 1024, "block-size": 1024, **settings}
        self.stderr = io.StringIO()
        with dask.config.set({f"daphpy.{name}": value for name, value in settings.items()}):
            self.spread = dp.Interpreter("cpu", dask=client, stderr=self.stderr)
        self.local = dp.Interpreter("cpu", stderr=io.StringIO())
        self.client = client

    def run(self, script, **args):
        self.spread.run(script, args)
        self.local.run(script, args)

    def is_split(self, name):
        return isinstance(getattr(self.spread.peek(name).storage, "array", None), Split)

    def require_same(self, name, exactly=False):
        found, expected = self.spread[name], self.local[name]
        if hasattr(found, "compute"):
            found = found.compute(scheduler=self.client)
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if exactly or expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected)
            return
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
        difference = np.linalg.norm(found[finite] - expected[finite])
        assert difference <= tolerance * np.linalg.norm(expected[finite])

    def require_same_error(self, script, **args):
        errors = []
        for interpreter in (self.spread, self.local):
            with pytest.raises(dp.DaphneError) as caught:
                interpreter.run(script, args)
            errors.append(str(caught.value))
        assert errors[0] == errors[1]


@pytest.fixture(scope="session")
def make_twins():
    return Twins


@pytest.fixture
def twins(client):
    return Twins(client)


@pytest.fixture
def gathered(monkeypatch):
    """The shapes of the split matrices that have come to the driver whole."""
    shapes, gather = [], Split.gathered

    def noting(split):
        shapes.append(split.shape)
        return gather(split)

    monkeypatch.setattr(Split, "gathered", noting)
    return shapes
