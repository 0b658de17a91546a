"""Activations

Each takes a scalar or a matrix. f32 stays f32, whatever the type of another argument. Any other
type gives f64, except in `relu` and `clip`.
"""

from typing import Any

import numpy as np

from daphne_kernels.reference.features import activations as kernels
from daphne_kernels.registry import Operation
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import CellNumber, NumberOrNumbers, as_cell
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import BOOL, OF_SCALAR, SI64, Scalar, ValueType, floating
from daphne_py.values.value import Value


def _type_of(arg: Any) -> ValueType:
    return arg.type if type(arg) is Matrix else OF_SCALAR[type(arg)]


def _cellwise(
    site: Site, operation: Operation, common: ValueType, arg: Any, *scalars: Scalar
) -> Value:
    cells = [as_cell(each, common) for each in scalars]
    if type(arg) is Matrix:
        return site.apply(operation, (site.cast(arg, common), *cells), (arg.shape, common))
    return site.apply(operation, (as_cell(arg, common, 1), *cells), (None, common))


def _in_floats(site: Site, operation: Operation, arg: Any, *scalars: Scalar) -> Value:
    return _cellwise(site, operation, floating(_type_of(arg)), arg, *scalars)


@builtin("relu", kernels.relu)
def relu(site: Site, arg: NumberOrNumbers) -> Value:
    """`max(arg, 0)`, in the type of `arg`."""
    if type(arg) is Matrix:
        return site.apply(kernels.relu, (arg,), (arg.shape, arg.type))
    return _cellwise(site, kernels.relu, _type_of(arg), arg)


def _plain(operation: Operation, doc: str) -> None:
    @builtin(operation.name, operation, doc=doc)
    def activation(site: Site, arg: NumberOrNumbers) -> Value:
        return _in_floats(site, operation, arg)


_plain(kernels.sigmoid, "`1 / (1 + exp(-arg))`.")
_plain(kernels.silu, "`arg * sigmoid(arg)`, also called swish.")
_plain(kernels.erf, "The error function.")
_plain(kernels.softplus, "`ln(1 + exp(arg))`. Large values do not overflow.")
_plain(kernels.hardsigmoid, "`clip(arg / 6 + 0.5, 0, 1)`.")
_plain(kernels.hardswish, "`arg * hardsigmoid(arg)`.")


@builtin("gelu", kernels.gelu)
def gelu(site: Site, arg: NumberOrNumbers, approximate: str = "none") -> Value:
    """`arg * (1 + erf(arg / sqrt(2))) / 2`. `approximate="tanh"` gives the form that GPT-2 uses."""
    if approximate == "tanh":
        in_tanh_form = Site(site.context, site.span, kernels.gelu_tanh, site.hint)
        return _in_floats(in_tanh_form, kernels.gelu_tanh, arg)
    if approximate != "none":
        message = f'`approximate` of gelu must be "none" or "tanh", not "{approximate}"'
        raise DaphneError("bad-argument", message)
    return _in_floats(site, kernels.gelu, arg)


@builtin("leaky_relu", kernels.leaky_relu)
def leaky_relu(site: Site, arg: NumberOrNumbers, slope: CellNumber = 0.01) -> Value:
    """`arg` where it is above 0, and `slope * arg` elsewhere."""
    return _in_floats(site, kernels.leaky_relu, arg, slope)


@builtin("elu", kernels.elu)
def elu(site: Site, arg: NumberOrNumbers, alpha: CellNumber = 1.0) -> Value:
    """`arg` where it is above 0, and `alpha * (exp(arg) - 1)` elsewhere."""
    return _in_floats(site, kernels.elu, arg, alpha)


@builtin("clip", kernels.clip)
def clip(
    site: Site, arg: NumberOrNumbers, low: CellNumber | None = None, high: CellNumber | None = None
) -> Value:
    """`min(max(arg, low), high)`. Either bound may be left out.

    Integers keep their type, unless a bound is a float. A cell that equals a bound keeps its
    gradient.
    """
    common = _type_of(arg)
    if common.is_float or any(_type_of(each).is_float for each in (low, high) if each is not None):
        bounds = -np.inf if low is None else low, np.inf if high is None else high
        return _in_floats(site, kernels.clip, arg, *bounds)
    common = SI64 if common is BOOL else common
    limits = np.iinfo(common.dtype)
    least = limits.min if low is None else max(int(low), limits.min)
    most = limits.max if high is None else min(int(high), limits.max)
    for name, bound in (("low", least), ("high", most)):
        if not limits.min <= bound <= limits.max:
            message = f"`{name}` of clip is {bound}, which {common} cannot hold"
            raise DaphneError("bad-argument", message)
    return _cellwise(site, kernels.clip, common, arg, common.scalar(least), common.scalar(most))
