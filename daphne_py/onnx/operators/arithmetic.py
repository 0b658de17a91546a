"""Cell-wise operators, activations and casts."""

import functools
from typing import Any

import numpy as np

from daphne_py.onnx.graph.cellwise import cast, cellwise, converted, root
from daphne_py.onnx.graph.tensor import BOOL, FLOAT64, Tensor, constant, number, unless
from daphne_py.onnx.loading import value_type
from daphne_py.onnx.operators.registry import operator


def _plain(names: dict[str, str], **options: Any) -> None:
    def register(name: str, op: str) -> None:
        operator(name, f"`{op}`")(lambda *operands: cellwise(op, *operands, **options))

    for name, op in names.items():
        register(name, op)


_SAME_NAME = "Abs Ceil Cos Cosh Erf Exp Floor HardSwish Relu Sigmoid Sign Sin Sinh Softplus"
_plain({name: name.lower() for name in (*_SAME_NAME.split(), "Tan", "Tanh", "Atan", "Where")})
_plain({"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Neg": "minus"})
_plain({"Log": "onnx.logarithm", "Round": "onnx.roundToEven"})
_plain({"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">"}, dtype=BOOL)
_plain({"GreaterOrEqual": ">=", "IsNaN": "isNan"}, dtype=BOOL)
_plain({"And": "&&", "Or": "||", "Xor": "!=", "Not": "!"})
operator("Sqrt", "`sqrt`, or `onnx.root` where a value may be negative")(root)
operator("Reciprocal", "`/`")(lambda x: cellwise("/", 1, x))


def _chained(op: str, *operands: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: cellwise(op, a, b), operands)


for _name, _op in (("Max", "max"), ("Min", "min"), ("Sum", "+")):
    operator(_name, f"`{_op}`")(functools.partial(_chained, _op))
operator("Mean", "`+`, `/`")(lambda *parts: cellwise("/", _chained("+", *parts), len(parts)))


@operator("Pow", "`^`")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.is_float and exponent.dtype != FLOAT64:
        exponent = cast(exponent, np.promote_types(base.dtype, np.float32))
        return cellwise("^", base, exponent, dtype=base.dtype)
    common = np.promote_types(base.dtype, exponent.dtype)
    return cast(cellwise("^", cast(base, common), cast(exponent, common)), base.dtype)


@operator("Mod", "`%`")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if a.op == b.op == "constant" and not fmod and b.value.all():
        return constant(np.mod(a.value, b.value))
    return cellwise("%" if fmod else "onnx.floorMod", a, b)


@operator("IsInf", "`==`")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return cellwise("==", cellwise("abs", x), np.inf, dtype=BOOL)
    sought = np.inf if detect_positive else -np.inf if detect_negative else np.nan
    return cellwise("==", x, sought, dtype=BOOL)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@operator("Cast", "`as`, or `onnx.half` to round to f16")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return cast(x, value_type(to))


@operator("CastLike", "as Cast")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return cast(x, like.dtype)


@operator("Clip", "`clip`")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = number(min), number(max)
    if x.is_float and not any(isinstance(each, Tensor) for each in (low, high)):
        if low is None:
            return x if high is None else x.like("clip", high=high)
        return x.like("clip", low, high)
    x = x if min is None else cellwise("max", x, min)
    return x if max is None else cellwise("min", x, max)


@operator("Gelu", "`gelu`")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.like("gelu", approximate=unless(approximate, "none"))


@operator("Elu", "`elu`")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.like("elu", unless(alpha, 1.0))


@operator("Selu", "`elu`")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return cellwise("*", gamma, x.like("elu", alpha))


@operator("LeakyRelu", "`leaky_relu`")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.like("leaky_relu", alpha)


@operator("PRelu", "`where`")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return cellwise("where", cellwise("<", x, 0, dtype=BOOL), cellwise("*", x, slope), x)


@operator("HardSigmoid", "`hardsigmoid` or `clip`")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if np.float32(alpha) == np.float32(1 / 6) and beta == 0.5:
        return x.like("hardsigmoid")
    return cellwise("+", cellwise("*", x, alpha), beta).like("clip", 0, 1)


@operator("Swish", "`silu`")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return cellwise("*", x, cellwise("sigmoid", cellwise("*", x, alpha)))


@operator("Mish", "`softplus`, `tanh`")
def mish(x: Tensor) -> Tensor:
    return cellwise("*", x, x.like("softplus").like("tanh"))


def in_own_type(result: Tensor) -> Tensor:
    """For builtins that give floats, or wider integers, for integers."""
    return result if result.is_float else converted(result, result.dtype)
