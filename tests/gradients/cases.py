"""The one table of gradient checks. Every rule must be reached by a case.

A case is the body of a function, and the dims of its f64 arguments, which are drawn from 0.2 to
0.9. A body without `return` is one expression. Its result may have any shape.
"""

from typing import NamedTuple


class Case(NamedTuple):
    body: str
    dims: dict


def case(body, **dims):
    return Case(body if "return " in body else f"return {body};", dims)


SCALAR = None  # in place of dims
M = (3, 4)

# The operations that give floats and have no rule. `grad` names them in an error.
WITHOUT_RULE = {
    *("eigen", "lu", "qr", "svd"),
    *("sequence", "uniform", "normal", "sample"),
    *("contingency_table", "one_hot", "recode", "distinct"),
    "additive_mask",  # which a mask that `grad` follows does not go through
    # These never run under `grad`.
    *(
        "fuse",
        "optimizer_step",
        "chain",
        "batch_norm2d_moments",
        "fused_linear",
        "fused_conv2d",
        "max_pool2d_channels_last",
        "avg_pool2d_channels_last",
    ),
    # Only replay makes these.
    *("pick", "batch_norm_scale", "append", "assemble", "given", "strided"),
}
# The operations whose results are integers, bools or strings.
DISCRETE = {
    *("position_of_smallest", "position_of_largest", "sort_order", "is_symmetric", "quantize"),
    *("logical_and", "logical_or", "logical_xor", "lower", "upper"),
    *("whole_numbers", "from_start"),
}

# Optimizers
CASES = [
    case(
        "W, A, B = adam_step(W, G, A, B, 3, s, s, s / 2, s, s); return W + A * B;",
        **dict.fromkeys("WGAB", M),
        s=SCALAR,
    ),
    case("W, V = nesterov_step(W, G, V, 0.1); return sgd_step(W, V, s);", W=M, G=M, V=M, s=SCALAR),
]

# Operators, scalars and casts
CASES += [
    *(case(f"A {op} B", A=M, B=M) for op in "+-*/^"),
    *(case(f"A {op} r {op} c {op} s", A=M, r=(1, 4), c=(3, 1), s=SCALAR) for op in "+-*/^"),
    *(case(f"sum(c {op} A) * sum(s {op} A, 0)", A=M, c=(3, 1), s=(1, 1)) for op in "+-*/"),
    case("outerMul(c, r) + outerAdd(c, r) + sum(outerSub(c, r))", r=(1, 4), c=(3, 1)),
    case("(A * 7) % B + log(A, B + 1) + (+A) * (-B)", A=M, B=M),
    case("(A - 1) ^ 2 + (A - 1) ^ 3 + 2 ^ A + A ^ 0 + A ^ 0.5", A=M),
    case("min(A, B) * max(A, 0.5) * max(s, B)", A=M, B=M, s=SCALAR),
    case("A > 0.5 ? A * A : s * s", A=M, s=SCALAR),
    *(
        case(f"{f}(A) * {f}(s)", A=M, s=SCALAR)
        for f in "sqrt exp ln sin cos tan asin acos atan sinh cosh tanh".split()  # noqa: SIM905
    ),
    case("map(A, sin)", A=M),
    case("abs(A - 0.5) * A", A=M),
    case("A * (sign(A) + round(9 * A) + floor(9 * A) + ceil(9 * A) + isNan(A) + (!A))", A=M),
    case("A * ((A == B) + (A != B) + (A < B) + (A <= B) + (A > B) + (A >= B))", A=M, B=M),
    case("A * (bin(A, 3, 0.0, 1.0) + sparsity(A) + as.si64(9 * A))", A=M),
    case("replace(A > 0.5 ? A : nan, nan, s) ^ 2", A=M, s=SCALAR),
    case("a * b / (a + 2) - b ^ a + as.f64(a) * castLike(b, a)", a=SCALAR, b=SCALAR),
    case("[a, 2, b * a, as.scalar(c)](2, 2) @ fill(a, 2, 3)", a=SCALAR, b=SCALAR, c=(1, 1)),
    case("as.matrix(a) * as.scalar(A[1, 2]) * [A[0, 0]]", a=SCALAR, A=M),
]

# Aggregates
CASES += [
    *(
        case(f"{f}(A) * {f}(A, 0) @ {f}(A, 1)", A=M)
        for f in ("sum", "mean", "var", "stddev", "aggMin", "aggMax")
    ),
    *(case(f"{f}(A) ^ 2", A=(5, 2)) for f in ("cumSum", "cumProd", "cumMin", "cumMax")),
    case("Z = A * A; Z[1, 0] = 0; return cumProd(Z) + cumProd(Z * A);", A=(4, 1)),
]

# Statistics
_GAPS = "Z = A * A; Z[1, 0] = nan; Z[2, 2] = nan;"
CASES += [
    case("sort(A) ^ 2 * sort(A, 0, descending=true)", A=M),
    case("median(A) * median(A, 0) @ median(A, 1) * quantile(A, [0.1, 1, 0.7], 1)", A=M),
    case("cov(A) * cor(A) + sum(cor(A[, 0], A))", A=(5, 3)),
    case(f"{_GAPS} return cov(Z, skipNan=true) * cor(Z, skipNan=true);", A=(6, 3)),
    case(f"{_GAPS} Z[1, 1] = 1e9; return cor(Z, skipNan=true)[0, ];", A=(6, 3)),
    *(
        case(f"{_GAPS} return {f}(Z, skipNan=true) * {f}(Z, 1, skipNan=true);", A=M)
        for f in ("sum", "prod", "mean", "var", "stddev", "median")
    ),
    case("var(A, ddof=1) * stddev(A, 0, ddof=2) * A * round(A, 1)", A=M),
    case("lstsq(A, B)", A=(5, 2), B=(5, 2)),
    case("lstsq(A, B)", A=(2, 5), B=(2, 1)),
]

# Moving cells
CASES += [
    case("t(reshape(A, 2, 6)) @ reverse(reshape(A, 2, 6))", A=M),
    case("rbind(cbind(A, c), cbind(r, [1.0])) ^ 2", A=M, r=(1, 4), c=(3, 1)),
    case(
        "diagMatrix(diagVector(S)) @ lowerTri(S, true, true) @ upperTri(S, false, true)", S=(3, 3)
    ),
    case("S * lowerTri(S, true, false)", S=(3, 3)),
    case("A[1:, 1:3] * A[0, :2] * A[-1, -1]", A=M),
    case("A[[2, 0, 2, -1], ] @ t(A[, [3, 3, 0, -4]]) @ A[[0, 0, 1], [1, 1]]", A=M),
    case("A[[[1, 0, 1], ]] * order(A, 1, true, false)[0, ]", A=M),
    case(
        "A[0, 1] = s; A[1:, 2:] = A[:2, :2] * s; A[, 0] = c; return A ^ 2;", A=M, c=(3, 1), s=SCALAR
    ),
    case("A[[2, 0, -1], [1, 1]] = B; A[[1, 1], ] = s; return A ^ 2;", A=M, B=(3, 2), s=SCALAR),
    case("Y = fill(1.0, 4, 1); for (i in 1:3) Y[i, 0] = Y[i - 1, 0] * A[0, i]; return Y;", A=M),
]

# Dims
T = (2, 3, 4)
CASES += [
    case("permute(A, 0, 2, 1) ^ 2 * reshape(permute(A, 1, 0, 2), 2, 4, -1)", A=T),
    case("permute(A, 1, 2, 0) * expand(c, 3, 4, 2) * tile(c, 3, 1, 2)", A=T, c=(4, 1)),
    case("A * r / c + m ^ A", A=T, r=(1, 1, 4), c=(2, 3, 1), m=(1, 3, 1)),
    case("(r * c) ^ m", r=(1, 1, 4), c=(2, 3, 1), m=(2, 1, 4)),
    case("where(c > 0.5, r, A) * (m > 0.5 ? c : r)", A=T, r=(1, 1, 4), c=(2, 3, 1), m=(1, 3, 1)),
    case("cat(1, A, B, slice(A, 1, -1, 0, -1)) ^ 2 * cat(0, s, s)", A=T, B=(2, 1, 4), s=(1, 1, 1)),
    case("take(A, -1, reshape([3, -1, 0, 1], 2, 2)) ^ 2 * sum(take(A, 1, 2))", A=T),
    case('pad(pad(A, [0, 2], 1, [0, -1], value=s), 1, 2, 3, "reflect") ^ 2', A=T, s=SCALAR),
    case("tril(A, 1) * triu(A) + sum(squeeze(unsqueeze(flatten(A, 1), 0)) ^ 2)", A=T),
    *(case(f"{f}(A, over=[0, 2]) * {f}(A, over=1)", A=T) for f in ("sum", "var", "aggMax", "prod")),
    case("Z = A * A; Z[1, 0] = 0; return prod(Z, 0) * prod(A) + prod(A[0:0, ]);", A=M),
    case("cumSum(A, over=1) * cumProd(A, over=-1)", A=T),
    case("matmul(A, B) ^ 2", A=(2, 1, 2, 3), B=(2, 3, 2)),
    case("matmul(matmul(A, W), flatten(v)) ^ 2", A=T, W=(4, 2), v=(2, 1)),
]

# Linear algebra
CASES += [
    case("A @ B", A=M, B=(4, 2)),
    case("syrk(A) @ gemv(A, c) * norm(A)", A=M, c=(3, 1)),
    case("solve(S + diagMatrix([2.0, 2, 2]), A)", S=(3, 3), A=M),
    case("inverse(S + diagMatrix([2.0, 2, 2]))", S=(3, 3)),
    case("cholesky(A @ t(A) + diagMatrix([1.0, 1, 1]))", A=M),
]

# Layers on images
IMAGES, CHANNELS = (2, 2, 4, 3), (2, 1)
_CONVOLVED, _POOLED = "1, 1, 1, 0, 2, 2, 4, 3, 3, 2, 2, 2", "2, 2, 4, 3, 2, 2, 2, 1, 0, 0"
_BY_CHANNEL = {"X": IMAGES, "g": CHANNELS, "b": (1, 2), "m": (1, 2), "v": CHANNELS}
_TRAINED = "Y, m2, v2, mu, r = batch_norm2d_train(X, g, b, m, v, 0.01, 0.3, unbiased=true);"
CASES += [
    case("conv2d(X, W, b, [2, 1], [0, 1, 2, 0])", X=IMAGES, W=(3, 2, 2, 2), b=(1, 3)),
    case("conv2d_transpose(X, W, b, 2, groups=2)", X=IMAGES, W=(2, 1, 2, 3), b=CHANNELS),
    case(f"conv2d_backward_filter(X, D, {_CONVOLVED})", X=IMAGES, D=(2, 3, 5, 2)),
    case("max_pool2d(X, 2, 1) * avg_pool2d(X, 2, 1)", X=IMAGES),
    case(
        f"max_pool2d_backward(X, D, {_POOLED}) * avg_pool2d_backward(X, D, {_POOLED})",
        X=IMAGES,
        D=(2, 8),
    ),
    case("biasAdd(batch_norm2d(X, g, b, m, v, 0.01), b)", **_BY_CHANNEL),
    case(f"{_TRAINED} return Y * sum(m2 * v2) + sum(mu * r);", **_BY_CHANNEL),
    case(f"{_TRAINED} return cbind(cbind(m2, v2), cbind(mu, r));", **_BY_CHANNEL),
    case("batch_norm2d(X, g, b)", X=IMAGES, g=(1, 2), b=CHANNELS),
    case("batch_norm2d(castLike([1, 4, 2, 8, 5, 7, 3, 0](2, 4), g), g, b)", g=(1, 2), b=CHANNELS),
    case(
        "A, B, C = batch_norm2d_backward(m, v, X, X * X, g); return A * sum(B * C * t(b));",
        **_BY_CHANNEL,
    ),
    case('upsample2d(X, 1.5) * upsample2d(X, 1.5, "bilinear")', X=IMAGES),
]

# Layers on features, activations and losses
TOKENS = (2, 3, 4)
CASES += [
    case("relu(A - 0.5) + relu_backward(A - 0.4, B * B)", A=M, B=M),
    case("affine(A, W, b) * affine(A, W, t(b))", A=M, W=(4, 2), b=(1, 2)),
    case("linear(A, W, b) * linear(A, W)", A=M, W=(2, 4), b=(2, 1)),
    case("softmax(A) * softmax(A, over=0) + log_softmax(A)", A=M),
    case("cross_entropy(A, [3, 0, 3]) * cross_entropy(A, [2.0, 0, 1, 1], over=0)", A=M),
    case("linear(X, W, b) * softmax(X, over=1) + log_softmax(X)", X=TOKENS, W=(4, 4), b=(1, 4)),
    case("cross_entropy(X, [2, 0, 1, 1, 0, 0, 2, 1](2, 4))", X=TOKENS),
    case("layer_norm(X, g, b) + rms_norm(X, t(g))", X=TOKENS, g=(4, 1), b=(1, 4)),
    case("layer_norm(X, g, b) + rms_norm(X, X * X)", X=TOKENS, g=(3, 4), b=(3, 4)),
    case("group_norm(X, 2, g, b) + layer_norm(X)", X=(2, 4, 3), g=(4, 1), b=(1, 4)),
    case("embedding([2, 0, 2, 2](2, 2), A) + dropout(X, 0.3, 7)", A=M, X=(2, 2, 4)),
    case("attention(Q, K, K, 2, bias=B)", Q=(2, 2, 4), K=TOKENS, B=(2, 1, 3)),
    case("attention(Q, K, V, 2, true, B)", Q=(2, 2, 4), K=TOKENS, V=(2, 3, 2), B=(2, 1, 3)),
    case(
        "Z = 4 * A - 2; return sigmoid(Z) * silu(Z) + erf(Z) * softplus(Z) * silu(s);",
        A=M,
        s=SCALAR,
    ),
    case('gelu(4 * A - 2) * gelu(2 - 4 * A, approximate="tanh")', A=M),
    case("hardsigmoid(14 * A - 7) + hardswish(14 * A - 7) / 9", A=M),
    case("leaky_relu(A - 0.5, s) + elu(A - 0.5, s) + clip(A, s / 2, s)", A=M, s=SCALAR),
    case("mse_loss(A, B) * binary_cross_entropy_with_logits(4 * A - 2, B)", A=M, B=M),
]
