"""Gradients

[Gradients](gradients.md) has the rules and examples.
"""

from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.site import Site
from daphne_py.values.function import Function
from daphne_py.values.taped import as_constant
from daphne_py.values.value import Value


@builtin("grad", pure=False)
def grad(site: Site, f: Function, arg: Value, *more: Value) -> Value:
    """The gradient of `f(arg, ...)` for `arg`, with its structure, dims and value types.

    `arg` is a float, a matrix of floats, or a list or dict of such, in which integers get zeros.
    The first result of `f` is a scalar or 1x1.
    """
    return value_and_grad(site, f, arg, *more)[1]


@builtin("valueAndGrad", pure=False, gives_members=True)
def value_and_grad(site: Site, f: Function, arg: Value, *more: Value) -> list[Value]:
    """The first result of `f(arg, ...)`, then `grad` of it, then any further results of `f`."""
    from daphne_py.builtins.gradients.driver import differentiate

    return differentiate(site, f, arg, more)


@builtin("stopGrad", gives_members=True)
def stop_grad(site: Site, arg: Value) -> Value:
    """`arg`, which `grad` then takes for a constant."""
    constant: Value = as_constant(arg)
    return constant
