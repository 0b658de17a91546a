"""Frames: tables whose columns have labels and value types of their own."""

from collections import Counter
from collections.abc import Iterable

from daphne_py.diagnostics import DaphneError, counted, spelling_hint
from daphne_py.values.matrix import Matrix, Shape


class Frame:
    """Immutable. Each column is an n x 1 matrix on the host, and other values may share it."""

    __slots__ = ("columns", "labels", "rows")

    def __init__(self, labels: Iterable[str], columns: Iterable[Matrix], rows: int = 0) -> None:
        """`rows` matters only if there are no columns."""
        self.labels = tuple(labels)
        self.columns = tuple(column.on_host() for column in columns)
        self.rows = self.columns[0].rows if self.columns else rows
        if len(self.labels) != len(self.columns):
            labelled = counted(len(self.labels), "label")
            message = f"a frame of {counted(len(self.columns), 'column')} cannot have {labelled}"
            raise DaphneError("shape-mismatch", message)
        if len(set(self.labels)) < len(self.labels):
            repeated = Counter(self.labels).most_common(1)[0][0]
            raise DaphneError("label", f"the label `{repeated}` is on more than one column")
        for label, column in zip(self.labels, self.columns, strict=True):
            if column.shape != (self.rows, 1):
                message = f"column `{label}` must be a {self.rows}x1 matrix, not a {column} one"
                raise DaphneError("shape-mismatch", message)

    @property
    def cols(self) -> int:
        return len(self.columns)

    @property
    def shape(self) -> Shape:
        return self.rows, self.cols

    def position(self, label: str) -> int:
        if label not in self.labels:
            shown = ", ".join(self.labels[:10]) + ", ..." * (self.cols > 10)
            hint = spelling_hint(label, self.labels) or f"the labels are: {shown}"
            raise DaphneError("label", f"the frame has no column `{label}`", hint=hint)
        return self.labels.index(label)

    def column(self, label: str) -> Matrix:
        return self.columns[self.position(label)]

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols}"


def default_labels(count: int) -> list[str]:
    return [f"col_{position}" for position in range(count)]
