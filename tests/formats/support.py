"""The file builtins, called with values of the language rather than through a script."""

import io

import numpy as np
import pytest

from daphne_py.builtins import files
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BY_DTYPE


def matrix(cells, dtype=None):
    cells = np.array(cells, dtype)
    cells = cells.astype(object) if cells.dtype.kind == "U" else cells
    return Matrix(cells if cells.ndim == 2 else cells[:, None], BY_DTYPE[cells.dtype])


def frame(**columns):
    return Frame(columns, map(matrix, columns.values()))


def _site(stderr=None):
    return Site(Context(stderr=stderr or io.StringIO()), Span(Source("", "test"), 0, 0), None)


def write(table, name, **options):
    files.write(_site(), table, str(name), frame(**{k: [v] for k, v in options.items()}))


def read(kind, name, stderr=None, **options):
    reader = files.read_frame if kind is Frame else files.read_matrix
    return reader(_site(stderr), str(name), frame(**{k: [v] for k, v in options.items()}))


def refusal(action, *arguments, **options):
    with pytest.raises(DaphneError) as caught:
        action(*arguments, **options)
    return str(caught.value)


def exact(table):
    """Equal only for the same shape, labels, types and values, zeros' signs and NaN included."""
    if isinstance(table, Frame):
        return table.shape, table.labels, [exact(column) for column in table.columns]
    assert table.to_host().dtype == table.type.dtype
    return table.shape, table.type.name, repr(table.to_host().ravel().tolist())
