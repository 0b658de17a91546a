"""Frames"""

from collections.abc import Sequence

import numpy as np

from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import to_matrix, to_text
from daphne_py.builtins.site import Site
from daphne_py.values.frame import Frame, default_labels
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import STR
from daphne_py.values.value import Value


def labelled_frame(labels: Sequence[Value], columns: Sequence[Value]) -> Frame:
    return Frame(
        [to_text(label, "a label") for label in labels],
        [to_matrix(column, "a column of a frame") for column in columns],
    )


@builtin("createFrame")
def create_frame(site: Site, *parts: Value) -> Frame:
    """A frame of columns: `createFrame(a, b, "label of a", "label of b")`.

    Without labels, they are `col_0`, `col_1` and so on.
    """
    count = next((i for i, part in enumerate(parts) if isinstance(part, str)), len(parts))
    return labelled_frame(parts[count:] or default_labels(count), parts[:count])


@builtin("setColLabels")
def set_col_labels(site: Site, arg: Frame, *labels: str) -> Frame:
    """The frame with a new label for each column."""
    return Frame(labels, arg.columns, arg.rows)


@builtin("setColLabelsPrefix")
def set_col_labels_prefix(site: Site, frame: Frame, prefix: str) -> Frame:
    """The frame with each label as `prefix.label`, in place of any prefix that it had."""
    labels = [f"{prefix}.{label.split('.', 1)[-1]}" for label in frame.labels]
    return Frame(labels, frame.columns, frame.rows)


@builtin("colLabels")
def col_labels(site: Site, arg: Frame) -> Matrix:
    """The labels, as a column of strings."""
    return Matrix(np.array(arg.labels, object).reshape(-1, 1), STR)
