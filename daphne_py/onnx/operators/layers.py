"""Products, normalization and softmax."""

from typing import Any

from daphne_py.onnx.graph import layout, sizes
from daphne_py.onnx.graph.cellwise import cast, cellwise, root
from daphne_py.onnx.graph.sizes import product
from daphne_py.onnx.graph.tensor import INT64, Tensor, call, unless
from daphne_py.onnx.loading import value_type
from daphne_py.onnx.operators.arithmetic import in_own_type
from daphne_py.onnx.operators.reductions import aggregate
from daphne_py.onnx.operators.registry import operator


def linear(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.op == "reshape" and x.rank == 2 and (whole := x.args[0]).dims[-1:] == x.dims[-1:]:
        return layout.reshape(linear(whole, w, bias), (x.dims[0], w.dims[0]))
    return call("linear", x.dtype, (*x.dims[:-1], w.dims[0]), x, w, bias)


@operator("MatMul", "`linear` or `matmul`")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if sizes.are_equal(a.dims[-1], b.dims[-min(b.rank, 2)]) is False:
        raise ValueError("the inner sizes differ")
    if a.is_float and b.rank == 2 and (b.args[0] if b.op == "permute" else b).value is not None:
        return linear(a, layout.transposed(b))
    rank = max(a.rank, b.rank, 2) - 2
    batches = (((1,) * rank + each.dims[:-2])[len(each.dims[:-2]) :] for each in (a, b))
    dims = *map(sizes.broadcast, *batches), *a.dims[-2:-1], *b.dims[-1:][: b.rank - 1]
    result = call("matmul", a.dtype, dims, a, b)
    return result if a.dtype == INT64 else in_own_type(result)


@operator("Gemm", "`linear`")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = layout.transposed(a) if transA else a, layout.transposed(b) if transB else b
    if not a.is_float and (alpha % 1 or beta % 1):
        raise ValueError("it scales integers by a fraction")
    if a.is_float and c is not None and alpha == beta == 1 and c.dims == b.dims[1:]:
        return linear(a, layout.transposed(b), c)
    result = cellwise("*", matmul(a, b), alpha)
    return result if c is None or not beta else cellwise("+", result, cellwise("*", c, beta))


def _probabilities(name: str, op: str) -> None:
    @operator(name, f"`{op}`")
    def translate(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        axis = x.axis((-1 if opset >= 13 else 1) if axis is None else axis)
        if opset >= 13 and axis < x.rank - 1:
            return x.like(op, over=axis)
        return layout.reshape(_flat_from(x, axis).like(op, over=-1), x.dims)


_probabilities("Softmax", "softmax")
_probabilities("LogSoftmax", "log_softmax")


def _flat_from(x: Tensor, axis: int) -> Tensor:
    return layout.reshape(x, (*x.dims[:axis], product(x.dims[axis:])))


def _held(x: Tensor) -> Tensor:
    return x.like("stopGrad") if x.op == "weight" else x


@operator("BatchNormalization", "`batch_norm2d`", "the training outputs of opsets before 14")
def batch_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    opset: int,
    outputs: int,
) -> list[Tensor]:
    cells = x if x.rank > 1 else layout.reshape(x, (*x.dims, 1))
    vectors = [cast(each, x.dtype) for each in (gamma, beta, _held(mean), _held(variance))]
    is_training = training_mode or (opset < 14 and outputs > 1)
    result = cells.like(
        "batch_norm2d", *vectors[: 2 if is_training else 4], eps=unless(epsilon, 1e-5)
    )
    results = [layout.reshape(result, x.dims)]
    for old, op in ((mean, "mean"), (variance, "var")) if training_mode else ():
        new = layout.reshape(aggregate(op, cells, [0, *range(2, cells.rank)]), old.dims)
        parts = cellwise("*", old, momentum), cellwise("*", cast(new, old.dtype), 1 - momentum)
        results.append(cellwise("+", *parts))
    return results


def _over_last_dims(op: str, x: Tensor, axis: int, eps: Any, *vectors: Tensor | None) -> Tensor:
    given, flat = [each for each in vectors if each], _flat_from(x, axis)
    if all(each.dims == x.dims[axis:] and each.dtype == x.dtype for each in given):
        given = [_flat_from(each, 0) for each in given]
        return layout.reshape(flat.like(op, *given, eps=eps), x.dims)
    result = cast(layout.reshape(flat.like(op, eps=eps), x.dims), given[0].dtype)
    for step, vector in zip("*+", given, strict=False):
        result = cellwise(step, result, vector)
    return result


@operator("LayerNormalization", "`layer_norm`")
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    result = _over_last_dims(
        "layer_norm", x, axis := x.axis(axis), unless(epsilon, 1e-5), gamma, beta
    )
    stashed = cast(x, value_type(stash_type))
    mean, variance = (aggregate(op, stashed, [*range(axis, x.rank)]) for op in ("mean", "var"))
    return [result, mean, cellwise("/", 1, root(cellwise("+", variance, epsilon)))]


@operator("RMSNormalization", "`rms_norm`")
def rms_norm(
    x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return _over_last_dims("rms_norm", x, x.axis(axis), epsilon, gamma)


@operator("GroupNormalization", "`group_norm`")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    if opset < 21 and gamma.dims != x.dims[1:2]:  # then there was a value for each group
        spread = num_groups, sizes.quotient(x.dims[1], num_groups)
        columns = (layout.reshape(each, (num_groups, 1)) for each in (gamma, beta))
        gamma, beta = (_flat_from(layout.expand(each, spread), 0) for each in columns)
    return x.like("group_norm", num_groups, gamma, beta, eps=unless(epsilon, 1e-5))


@operator("InstanceNormalization", "`group_norm`")
def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return x.like("group_norm", gamma.dims[0], gamma, beta, eps=unless(epsilon, 1e-5))


@operator("LRN", "`onnx.localResponseNorm`")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return x.like("onnx.localResponseNorm", size, alpha, beta, bias)
