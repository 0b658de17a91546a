"""Plots and pictures"""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from daphne_kernels.reference.encode import recode
from daphne_kernels.registry import Array
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Numbers, to_matrix
from daphne_py.builtins.data.charts import KINDS, Chart
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted, spelling_hint
from daphne_py.formats.atomic import replacing
from daphne_py.formats.library_warnings import caught_warnings
from daphne_py.values.casts import as_matrix, wrong_type
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.taped import untaped
from daphne_py.values.types import F64, STR, UI8
from daphne_py.values.value import Value

# A `$` in a title is a dollar sign.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_IN_LEGEND, _MOST_BARS, _MOST_TICKS, _LONGEST_TICK = 10, 10_000, 30, 40
# No font has these, and XML forbids most of them.
_UNDRAWABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@builtin("plot", pure=False)
def plot(
    site: Site,
    arg: Matrix | Frame,
    filename: str,
    *,
    kind: str = "line",
    x: Matrix | Frame | None = None,
    names: Value | None = None,
    bins: Count | None = None,
    title: str = "",
    x_label: str = "",
    y_label: str = "",
    log_x: bool = False,
    log_y: bool = False,
) -> None:
    """Draws each column of `arg` into a `.png` or `.svg` file. Needs matplotlib.

    `kind` is `"line"`, `"scatter"`, `"bar"` or `"histogram"`. `x` has a number or a string for each
    row, and defaults to 0, 1, 2 and so on. A histogram takes `bins` instead, up to 10,000. `names`
    has a string for each column, for the legend. The labels of frames serve as names and axis
    labels. NaN and infinity are left out, and so is a value that a logarithmic axis cannot show.
    Bars need a different `x` for each row.
    """
    columns = arg.columns if isinstance(arg, Frame) else (arg,)
    if any(column.type is STR for column in columns):
        raise wrong_type("`arg` of plot", "numbers", arg, "strings can be the `x` of a plot")
    across = None if x is None else to_matrix(x, "`x` of plot")
    _check_chart(kind, arg, across, bins, log_x)
    legend = _names(arg, names)
    if site.context.executor.is_dry_run:
        return
    # Without a legend, a frame's one label says what the axis of its values shows.
    own = arg.labels[0] if isinstance(arg, Frame) and arg.cols == 1 else ""
    usual_x, usual_y = x.labels[0] if isinstance(x, Frame) else "", own
    if kind == "histogram":
        usual_x, usual_y = own, "count"
    with _axes(site, filename, title) as axes:
        axes.set_xlabel(_drawable(x_label or usual_x), **_PLAIN)
        axes.set_ylabel(_drawable(y_label or usual_y), **_PLAIN)
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        if not arg.rows * arg.cols:
            return
        series, positions = np.hstack([_floats(each) for each in columns]), np.arange(arg.rows)
        if across is not None:
            is_text = across.type is STR
            positions = _categories(axes, across) if is_text else _floats(across).ravel()
        if kind == "bar" and (hidden := _repeats(positions)):
            message = f"`x` repeats in {counted(hidden, 'row')}, so bars would hide one another"
            hint = 'give one row for each `x`, as GROUP BY does, or use kind="scatter"'
            raise DaphneError("bad-argument", message, hint=hint)
        series = _showable(site, series, log_x if kind == "histogram" else log_y)
        positions = _showable(site, positions, log_x and kind != "histogram")
        marks = KINDS[kind](axes, Chart(series, positions, bins, log_x))
        if np.isfinite(series + positions[:, None]).any():
            if log_x:
                axes.set_xscale("log")
            if log_y:
                axes.set_yscale("log")
        if legend and marks:
            box = axes.figure.legend(marks, ["name"] * len(marks), loc="outside right upper")
            for text, name in zip(box.get_texts(), legend, strict=True):
                text.set(text=_drawable(name), **_PLAIN)  # matplotlib would hide `_name`


def _check_chart(
    kind: str, arg: Matrix | Frame, x: Matrix | None, bins: int | None, log_x: bool
) -> None:
    if kind not in KINDS:
        hint = spelling_hint(kind, KINDS) or f"the kinds are {', '.join(KINDS)}"
        raise DaphneError("bad-argument", f"plot has no kind `{kind[:40]}`", hint=hint)
    if (x if kind == "histogram" else bins) is not None:
        unused = "x" if kind == "histogram" else "bins"
        raise DaphneError("bad-argument", f"a {kind} plot takes no `{unused}`")
    if bins is not None and not 0 < bins <= _MOST_BARS:
        raise DaphneError("bad-argument", f"`bins` must be from 1 to {_MOST_BARS}, not {bins}")
    if kind == "bar" and arg.rows * arg.cols > _MOST_BARS:
        message = f"a plot has at most {_MOST_BARS} bars, not {arg.rows * arg.cols}"
        raise DaphneError("too-large", message, hint='kind="histogram" counts the values')
    if x is not None and x.shape not in ((arg.rows, 1), (1, arg.rows)):
        message = f"`x` of plot must have a value for each of {counted(arg.rows, 'row')}"
        raise DaphneError("shape-mismatch", f"{message}, but is a {x} matrix")
    if x is not None and x.type is STR and log_x:
        raise DaphneError("bad-argument", "an axis of strings cannot be logarithmic")


def _names(arg: Matrix | Frame, names: Value | None) -> Sequence[str]:
    """For the legend, if there is to be one."""
    if names is None:
        if not 1 < arg.cols <= _MOST_IN_LEGEND:
            return ()
        return arg.labels if isinstance(arg, Frame) else [f"column {j}" for j in range(arg.cols)]
    given = as_matrix(names) if isinstance(names, str) else to_matrix(names, "`names` of plot")
    if given.type is not STR:
        raise wrong_type("`names` of plot", "strings", given)
    if given.size != arg.cols:
        has = f"{counted(arg.cols, 'column')} and {counted(given.size, 'name')}"
        raise DaphneError("shape-mismatch", f"plot has {has}")
    return list(given.flat())


def _repeats(positions: Array) -> int:
    drawn = positions[np.isfinite(positions)]
    return len(drawn) - len(np.unique(drawn))


def _showable(site: Site, values: Array, is_logarithmic: bool) -> Array:
    hidden = values <= 0 if is_logarithmic else np.False_
    if hidden.any():
        count = counted(int(hidden.sum()), "value")
        site.warn("plot", f"a logarithmic axis leaves out {count} of 0 or less")
    return np.where(np.isfinite(values) & ~hidden, values, np.nan)


def _categories(axes: Any, texts: Matrix) -> Array:
    """Gives each different string a place on the x axis, in the order in which they appear."""
    codes, labels = recode(texts.to_host(), False)
    places = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
    shown = [_drawable(labels[at, 0][:_LONGEST_TICK]) for at in places]
    is_crowded = len(shown) * max(map(len, shown)) > 60
    tilt = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(places, shown, **_PLAIN, **tilt)
    positions: Array = codes.ravel()
    return positions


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
