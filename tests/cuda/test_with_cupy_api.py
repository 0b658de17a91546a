"""The installed CuPy has everything that the backend uses of its stand-in. No GPU is needed."""

import inspect
import operator
from inspect import Parameter
from types import SimpleNamespace

import numpy as np
import pytest

import daphne_py as dp
from cuda import emulator, fake_cupy
from cuda.test_same_results import CLOSE, DTYPES, EXACT, WRITES, outcome
from script_cases import all_cases, run_case

cupy = pytest.importorskip("cupy")
cupyx = pytest.importorskip("cupyx")


def require_call(name, positional, keywords):
    target = operator.attrgetter(name)(cupy)
    options = dict.fromkeys(keywords)
    if isinstance(target, cupy.ufunc):
        assert positional in (0, target.nin), name
        # A ufunc looks at its keywords before it counts its operands or asks for a device.
        with pytest.raises((TypeError, RuntimeError), match=r"Wrong number of arguments|cudaError"):
            target(**options)
    elif name != "matmul":  # a generalized ufunc, which takes any number of arguments
        signature_of(target).bind_partial(*[None] * positional, **options)


def signature_of(function):
    """Cython keeps the signatures of some functions only in their docstrings."""
    try:
        return inspect.signature(function)
    except ValueError:
        written = function.__doc__.split("(", 1)[1].split(")")[0].split(", ")
    kind, parameters = Parameter.POSITIONAL_OR_KEYWORD, []
    for each in written:
        name = each.split("=")[0].split(":")[0].split()[-1]
        if name.startswith("*"):
            kind = Parameter.KEYWORD_ONLY
            parameters += [Parameter(name[1:], Parameter.VAR_POSITIONAL)] if name[1:] else []
        else:
            parameters.append(Parameter(name, kind))
    return inspect.Signature(parameters)


def test_every_call_that_scripts_cause_fits_cupy():
    scripts = [f"R = {each};" for each in EXACT + CLOSE] + [f"{each} R = A;" for each in WRITES]
    files = ("neural", "features") if emulator.AVAILABLE else ()
    networks = [case for case in all_cases() if case.id.startswith(files)]
    with fake_cupy.installed():
        for script in scripts:
            for dtype in DTYPES:
                outcome(script, dtype, "cuda")
        for case in networks:
            run_case(*case.values, "cuda")
    assert {"where", "add.reduce", "ndarray.astype"} <= {name for name, *_ in fake_cupy.USED}
    for call in fake_cupy.USED:
        require_call(*call)


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    for prefix, table in (("", fake_cupy.FUNCTIONS), ("ndarray.", fake_cupy.METHODS)):
        for name, keywords in table.items():
            require_call(prefix + name, 0, keywords.split())
    require_call("add", 0, fake_cupy.UFUNC_METHODS["__call__"].split())
    require_call("add.reduce", 0, fake_cupy.UFUNC_METHODS["reduce"].split())
    own = [name for name in vars(fake_cupy.ndarray) if not name.startswith("_")]
    assert {*own, *fake_cupy.ATTRIBUTES, "base"} <= set(dir(cupy.ndarray))
    for namespace, real in ((fake_cupy.cuda, cupy.cuda), (fake_cupy.cupyx, cupyx)):
        require_names(namespace, real)
    with cupyx.errstate(linalg="raise"):
        assert cupy.linalg.LinAlgError is np.linalg.LinAlgError


def require_names(namespace, real):
    for name, value in vars(namespace).items():
        found = getattr(real, name)
        if isinstance(value, SimpleNamespace):
            require_names(value, found)


@pytest.mark.parametrize(
    "call", [("ndarray.min", 1, ["initial"]), ("add", 2, ["where"]), ("ndarray.copy", 3, [])]
)
def test_a_call_that_cupy_lacks_is_noticed(call):
    with pytest.raises((TypeError, AssertionError)):
        require_call(*call)


def test_without_a_gpu_the_driver_is_named():
    if cupy.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(dp.DaphneError, match="needs a GPU and its driver"):
        dp.Interpreter("cuda")
