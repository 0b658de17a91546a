"""Preparing data"""

import math

import numpy as np

from daphne_kernels.reference import aggregate, encode
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Number, Numbers, as_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import ANY_ROWS
from daphne_py.values.types import (
    BOOL,
    F32,
    F64,
    OF_SCALAR,
    SI64,
    STR,
    UI8,
    Scalar,
    ValueType,
    widened,
)


@builtin(
    "ctable",
    encode.contingency_table,
    short_forms={4: ("lhs", "rhs", "resNumRows", "resNumCols")},
)
def ctable(
    site: Site,
    lhs: Numbers,
    rhs: Numbers,
    weight: Number = 1.0,
    res_num_rows: int = -1,
    res_num_cols: int = -1,
) -> Matrix:
    """A table with `weight` added at row `lhs[k]` and column `rhs[k]`, for each k of two columns.

    A negative size means as large as needed; pairs outside a given size are left out. Four
    arguments without names are `lhs`, `rhs` and the two sizes.
    """
    if lhs.cols != 1 or lhs.shape != rhs.shape:
        message = f"ctable takes two columns of one length, not a {lhs} and a {rhs} matrix"
        raise DaphneError("shape-mismatch", message)
    positions, shape = [], []
    for name, column, size in (("lhs", lhs, res_num_rows), ("rhs", rhs, res_num_cols)):
        cells = column.on_host(SI64).to_host()[:, 0]
        if (lowest := cells.min(initial=0)) < 0:
            raise DaphneError("index", f"`{name}` of ctable holds the negative position {lowest}")
        positions.append(cells)
        shape.append(size if size >= 0 else int(cells.max(initial=-1)) + 1)
    value_type = OF_SCALAR[type(weight)]
    if value_type.is_integer:
        value_type = widened(value_type)
    cell = as_cell(weight, value_type)
    return site.apply(
        encode.contingency_table, (*positions, cell, *shape), ((shape[0], shape[1]), value_type)
    )


@builtin("oneHot", encode.one_hot)
def one_hot(site: Site, arg: Matrix, info: Numbers) -> Matrix:
    """One-hot codes for the columns of `arg`, as the row `info` says for each.

    -1 keeps the column, 0 drops it, and d makes d columns of it, for its values 0 to d - 1. Strings
    are first numbered by appearance; `encodeOneHot` gives two tables the same columns.
    """
    if info.shape != (1, arg.cols):
        message = f"`info` of oneHot must be a 1x{arg.cols} row for a {arg} matrix, not {info}"
        raise DaphneError("shape-mismatch", message)
    widths = info.on_host(SI64).to_host()[0].tolist()
    if min(widths, default=0) < -1 or not any(widths):
        message = "`info` of oneHot takes -1, 0 or a number of categories, and not only zeros"
        raise DaphneError("bad-argument", message)
    shape = arg.rows, sum(map(abs, widths))
    return site.apply(encode.one_hot, (arg, widths), (shape, SI64 if arg.type is STR else arg.type))


@builtin("recode", encode.recode)
def recode(site: Site, arg: Matrix, order_preserving: bool) -> tuple[Matrix, Matrix]:
    """Numbers the different values of a column from 0. Results: the codes, and each code's value.

    Codes follow the sorted values if `orderPreserving` is true, and otherwise first appearance.
    """
    if arg.cols != 1:
        message = f"recode takes one column, not {counted(arg.cols, 'column')}"
        raise DaphneError("shape-mismatch", message)
    specs = (arg.shape, SI64), ((ANY_ROWS, 1), arg.type)
    codes, values = site.apply(encode.recode, (arg, order_preserving), *specs)
    return codes, values


def _holds(integer_type: ValueType, number: Scalar) -> bool:
    limits = np.iinfo(integer_type.dtype)
    return float(number).is_integer() and limits.min <= int(number) <= limits.max


@builtin("bin", encode.bin_numbers)
def bin_numbers(
    site: Site, arg: Numbers, num_bins: Count, min: Number | None = None, max: Number | None = None
) -> Matrix:
    """The number, from 0, of each value's bin among equal bins from `min` to `max`.

    The limits default to the extremes of `arg`. A bin includes its upper edge, values outside go to
    the nearest bin, and NaN stays NaN.
    """
    if not arg.size:
        return arg
    result = SI64 if arg.type is BOOL else arg.type
    min = arg.type.scalar(aggregate.smallest(arg.to_host(), None).item()) if min is None else min
    max = arg.type.scalar(aggregate.largest(arg.to_host(), None).item()) if max is None else max
    # Values are binned in their own type, as DAPHNE does, unless that would cut or wrap a limit.
    common = result if result.is_float or (_holds(result, min) and _holds(result, max)) else F64
    low, high = as_cell(min, common), as_cell(max, common)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise DaphneError("bad-argument", f"bin needs finite limits in order, not {low} and {high}")
    if not num_bins or (low == high and num_bins > 1):
        message = f"cannot divide [{low}, {high}] into {counted(num_bins, 'bin')}"
        raise DaphneError("bad-argument", message)
    if result.is_integer and not _holds(result, float(num_bins - 1)):
        raise DaphneError("bad-argument", f"{result} cannot hold the numbers of {num_bins} bins")
    return site.apply(
        encode.bin_numbers, (site.cast(arg, common), num_bins, low, high), (arg.shape, result)
    )


@builtin("quantize", encode.quantize)
def quantize(site: Site, arg: Numbers, min: Number, max: Number) -> Matrix:
    """Values from `min` to `max`, a range widened to include 0, as ui8 in 256 equal steps."""
    low, high = as_cell(min, F32), as_cell(max, F32)
    if not (math.isfinite(high - low) and low <= high and (low or high)):
        message = f"quantize needs finite limits in order, not both zero; it has {low} and {high}"
        raise DaphneError("bad-argument", message)
    return site.apply(encode.quantize, (site.cast(arg, F32), low, high), (arg.shape, UI8))
