"""Making matrices

A `seed` of -1 gives other values on every call.
"""

import math
import os

from daphne_kernels.reference import construct, random, reorganize
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Count, Number, Numbers, as_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.dims import checked_shape
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import (
    BOOL,
    F32,
    OF_SCALAR,
    SI8,
    SI64,
    SIZE,
    Scalar,
    ValueType,
    floating,
    promote,
)

_STEP_FUZZ = 1e-10  # of a step: what rounding may add up to in an end that a script has computed


def _common_type(*numbers: Scalar) -> ValueType:
    common = promote(*(OF_SCALAR[type(number)] for number in numbers))
    return SI64 if common is BOOL else common


def _require_finite(function: str, **numbers: Scalar) -> None:
    for name, number in numbers.items():
        if not math.isfinite(float(number)):
            message = f"`{name}` of {function} must be a finite number, not {number}"
            raise DaphneError("bad-argument", message)


def _seed(site: Site, seed: int) -> int:
    if seed != -1:
        return seed
    site.context.executor.before_effect()
    return int.from_bytes(os.urandom(4))


@builtin("fill", construct.fill)
def fill(site: Site, value: Scalar, num_rows: Count, num_cols: Count, *more: Count) -> Matrix:
    """A matrix with `value` in every cell. Further sizes give it more [dims](dims.md)."""
    value_type = OF_SCALAR[type(value)]
    cell = as_cell(value, value_type)
    shape = checked_shape((num_rows, num_cols, *more)) if more else (num_rows, num_cols)
    return site.apply(construct.fill, (cell, *shape), (shape, value_type))


@builtin("rand", random.uniform)
def rand(
    site: Site,
    num_rows: Count,
    num_cols: Count,
    min: Number,
    max: Number,
    sparsity: float,
    seed: int,
) -> Matrix:
    """Uniform random values from `min` to `max`, in their type: for a seed, the same as DAPHNE's.

    `sparsity` is the share of cells that are not zero. A zero that is drawn is drawn again.
    """
    _require_finite("rand", min=min, max=max)
    value_type = _common_type(min, max)
    low, high = as_cell(min, value_type), as_cell(max, value_type)
    if not (num_rows and num_cols):
        raise DaphneError("bad-argument", f"rand cannot make an empty {num_rows}x{num_cols} matrix")
    if low > high:
        raise DaphneError("bad-argument", f"`min` of rand is {low}, which is above `max`, {high}")
    if low == high == 0:
        message = "`min` and `max` of rand are both zero"
        raise DaphneError("bad-argument", message, hint="fill() makes a matrix of zeros")
    if not 0 <= sparsity <= 1:
        raise DaphneError("bad-argument", f"`sparsity` of rand must be from 0 to 1, not {sparsity}")
    shape = num_rows, num_cols
    return site.apply(
        random.uniform, (*shape, low, high, sparsity, _seed(site, seed)), (shape, value_type)
    )


@builtin("randNormal", random.normal)
def rand_normal(
    site: Site,
    num_rows: Count,
    num_cols: Count,
    mean: Number = 0.0,
    stddev: Number = 1.0,
    seed: int = -1,
) -> Matrix:
    """Normally distributed values: f32 if `mean` and `stddev` are, and otherwise f64."""
    _require_finite("randNormal", mean=mean, stddev=stddev)
    if float(stddev) < 0:
        raise DaphneError("bad-argument", f"`stddev` of randNormal is negative: {stddev}")
    value_type = floating(_common_type(mean, stddev))
    shape = num_rows, num_cols
    moments = as_cell(mean, value_type), as_cell(stddev or 0, value_type)
    return site.apply(random.normal, (*shape, *moments, _seed(site, seed)), (shape, value_type))


@builtin("sample", random.sample)
def sample(site: Site, range: Number, size: Count, with_replacement: bool, seed: int) -> Matrix:
    """A column of `size` random values from 0 up to but not including `range`, in its type."""
    _require_finite("sample", range=range)
    value_type = _common_type(range)
    if float(range) <= 0 or not size:
        message = f"sample needs a positive `range` and `size`, not {range} and {size}"
        raise DaphneError("bad-argument", message)
    if not with_replacement and value_type.is_integer and int(range) < size:
        raise DaphneError("bad-argument", f"cannot draw {size} different integers below {range}")
    stop = as_cell(range, value_type)
    return site.apply(
        random.sample, (stop, size, with_replacement, _seed(site, seed)), ((size, 1), value_type)
    )


@builtin("seq", construct.sequence)
def seq(site: Site, from_: Number, to: Number, inc: Number | None = None) -> Matrix:
    """A column from `from` through `to` in steps of `inc`, by default 1.

    It never passes `to`, and ends on it exactly if a step meets it up to rounding. It is empty if
    the step points away from the end.
    """
    inc = SI8.scalar(1) if inc is None else inc
    _require_finite("seq", **{"from": from_, "to": to, "inc": inc})
    value_type = _common_type(from_, to, inc)
    if value_type is SIZE and min(float(from_), float(to), float(inc)) < 0:
        value_type = SI64
    if not inc:
        raise DaphneError("bad-argument", "`inc` of seq must not be zero")
    start, stop, step = (as_cell(each, value_type) for each in (from_, to, inc))
    if value_type.is_integer:
        count, ends_at_stop = max(0, (int(stop) - int(start)) // int(inc) + 1), False
    else:
        noise = [_rounding_of(each) for each in (from_, to, inc)]
        count, ends_at_stop = _float_count(float(start), float(stop), float(step), *noise)
    return site.apply(
        construct.sequence, (start, stop, step, count, ends_at_stop), ((count, 1), value_type)
    )


def _rounding_of(number: Scalar) -> float:
    """How far a number may lie from the one that was meant. A whole number is taken as it is."""
    size, is_f32 = abs(float(number)), OF_SCALAR[type(number)] is F32
    if size.is_integer() and size <= 2 ** (24 if is_f32 else 53):
        return 0.0
    return size * (2**-23 if is_f32 else 2**-51)


def _float_count(start: float, stop: float, step: float, *noise: float) -> tuple[int, bool]:
    """The length of a sequence, and whether it meets `stop` up to the operands' rounding."""
    if start != stop and (start < stop) != (step > 0):
        return 0, False
    steps = min((stop - start) / step, 2.0**63)
    slack = (noise[0] + noise[1] + steps * noise[2]) / abs(step)
    if slack and abs(steps - round(steps)) <= slack + _STEP_FUZZ:
        return round(steps) + 1, True
    return math.floor(steps) + 1, False


@builtin("diagMatrix", reorganize.diagonal_matrix)
def diag_matrix(site: Site, arg: Numbers) -> Matrix:
    """A square matrix with the column `arg` on its diagonal and zeros elsewhere."""
    if arg.cols != 1:
        raise DaphneError("shape-mismatch", f"diagMatrix takes one column, not a {arg} matrix")
    return site.apply(reorganize.diagonal_matrix, (arg,), ((arg.rows, arg.rows), arg.type))
