"""Plots and pictures"""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats.atomic import replacing
from daphne_py.formats.library_warnings import caught_warnings
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import untaped
from daphne_py.values.types import F64, UI8

# A `$` in a title is a dollar sign.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_IN_LEGEND, _MOST_MARKED = 10, 50
# No font has these, and XML forbids most of them.
_UNDRAWABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@builtin("plot", pure=False)
def plot(
    site: Site,
    arg: Numbers,
    filename: str,
    *,
    x: Numbers | None = None,
    title: str = "",
    x_label: str = "",
    y_label: str = "",
) -> None:
    """Draws a line for each column of `arg` into a `.png` or `.svg` file. Needs matplotlib.

    `x` has a value for each row, and defaults to 0, 1, 2 and so on. NaN and infinity leave gaps.
    """
    if x is not None and x.shape not in ((arg.rows, 1), (1, arg.rows)):
        message = f"`x` of plot must have a value for each of {counted(arg.rows, 'row')}"
        raise DaphneError("shape-mismatch", f"{message}, but is a {x} matrix")
    if site.context.executor.is_dry_run:
        return
    with _axes(site, filename, title) as axes:
        axes.set_xlabel(_drawable(x_label), **_PLAIN)
        axes.set_ylabel(_drawable(y_label), **_PLAIN)
        axes.grid(alpha=0.3)
        if arg.size:
            positions = np.arange(arg.rows) if x is None else _floats(x).ravel()
            # Without a marker, a point that has no neighbour would not show.
            marker = "." if arg.rows <= _MOST_MARKED else ""
            lines = axes.plot(positions, _floats(arg), marker=marker)
            if 1 < arg.cols <= _MOST_IN_LEGEND:
                labels = [f"column {at}" for at in range(arg.cols)]
                axes.figure.legend(lines, labels, loc="outside right upper")


@builtin("imshow", pure=False)
def imshow(
    site: Site,
    arg: Numbers,
    filename: str,
    height: Count | None = None,
    width: Count | None = None,
    channels: Count = 1,
    *,
    row: Count = 0,
    title: str = "",
) -> None:
    """Draws `arg` as a picture into a `.png` or `.svg` file. Needs matplotlib.

    With `height` and `width`, `arg` is a batch, and row `row` is drawn: `channels` planes, one
    after the other. Three are red, green and blue, from 0 to 1 (255 in ui8), or stretched to that
    if they go beyond it. Any other number are drawn side by side. NaN and infinity stay blank.
    """
    if height is not None and width is not None:
        planes = _image(arg, row, (channels, height, width))
    elif (height, width, channels, row) == (None, None, 1, 0):
        planes = _floats(arg)[np.newaxis]
    else:
        raise DaphneError("bad-argument", "imshow needs `height` and `width` to draw one row")
    if site.context.executor.is_dry_run:
        return
    with _axes(site, filename, title) as axes:
        if planes.size and channels == 3:
            axes.imshow(_colours(planes / 255 if arg.type is UI8 else planes))
        elif planes.size:
            cells = _tiled(planes)
            # Square cells would make a sliver of a long table.
            aspect = "equal" if max(cells.shape) <= 8 * min(cells.shape) else "auto"
            axes.figure.colorbar(axes.imshow(cells, aspect=aspect))
        axes.locator_params(integer=True, min_n_ticks=1)
        if channels not in (1, 3):
            axes.set_axis_off()


def _drawable(text: str) -> str:
    """A control character shows as its escape, such as `\\x1b`."""
    spaced = re.sub(r"\r\n?", "\n", text).replace("\t", " ")
    return _UNDRAWABLE.sub(lambda found: ascii(found[0])[1:-1], spaced)


def _floats(matrix: Matrix) -> Array:
    cells: Array = untaped(matrix).on_host(F64).to_host()
    return cells


def _image(batch: Matrix, row: int, shape: tuple[int, int, int]) -> Array:
    if math.prod(shape) != batch.cols:
        message = "{} channels of {}x{} need {} columns".format(*shape, math.prod(shape))
        raise DaphneError("shape-mismatch", f"{message}, but `arg` of imshow has {batch.cols}")
    if row >= batch.rows:
        message = f"row {row} is outside a matrix of {counted(batch.rows, 'row')}"
        raise DaphneError("out-of-bounds", message)
    cells = _floats(Matrix(untaped(batch).to_host()[row : row + 1], batch.type))
    return cells.reshape(shape if cells.size else (0, 0, 0))


def _colours(planes: Array) -> Array:
    """Red, green, blue and opacity for each pixel."""
    finite = np.isfinite(planes)
    if (known := planes[finite]).size and (known.min() < 0 or known.max() > 1):
        low, high = known.min() / 2, known.max() / 2  # halved, so that the range cannot overflow
        planes = (planes / 2 - low) / ((high - low) or 1)
    return np.dstack([*np.where(finite, planes, 0), finite.all(axis=0)])


def _tiled(planes: Array) -> Array:
    """The planes in a grid, with a blank line between neighbours."""
    count, height, width = planes.shape
    if count == 1:
        return planes.reshape(height, width)
    across = math.isqrt(count - 1) + 1
    padded = np.pad(planes, [(0, -count % across), (0, 1), (0, 1)], constant_values=np.nan)
    grid = padded.reshape(-1, across, height + 1, width + 1).swapaxes(1, 2)
    return grid.reshape(-1, across * (width + 1))[:-1, :-1]


@contextmanager
def _axes(site: Site, filename: str, title: str) -> Iterator[Any]:
    """The axes of a new figure, which is written to the file afterwards."""
    extension = Path(filename).suffix.lower()
    if extension not in (".png", ".svg"):
        raise DaphneError("bad-argument", f"a picture's name ends in .png or .svg: {filename}")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        hint = "run `pip install matplotlib`, or `pip install '.[plot]'` in the clone of daphpy"
        raise DaphneError("missing-library", "drawing needs matplotlib", hint=hint) from None
    content = io.BytesIO()
    # Threads also have to take turns because matplotlib shares its fonts between figures.
    with caught_warnings() as complaints:
        try:
            figure = Figure(layout="constrained", dpi=150)
            axes = figure.add_subplot()
            axes.set_title(_drawable(title), **_PLAIN)
            yield axes
            figure.savefig(content, format=extension[1:])
        except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
            raise DaphneError("plot", f"matplotlib cannot draw this: {error}") from None
    for complaint in complaints:
        if complaint.category is UserWarning:
            site.warn("plot", str(complaint.message))
    try:
        with replacing(Path(filename)) as file:
            file.write(content.getvalue())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise DaphneError("file", f"cannot write {filename}: {cause}") from None
