"""Linear algebra

Solvers and decompositions keep f32 and work in f64 on every other type. A product of 8-bit or
32-bit integers is si64.

A matrix is singular if rounding could change its inverse entirely: if, with its rows and columns
scaled to like sizes, its condition number is above about 5e14, or 2e6 in f32. From 17 rows on, the
first limit falls with the root of their number.
"""

import math
from collections.abc import Sequence
from typing import Any, overload

from daphne_kernels.reference import linear_algebra as kernels
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers, to_numeric_matrix
from daphne_py.builtins.reorganization import require_square, transpose
from daphne_py.builtins.site import Site
from daphne_py.builtins.tensors.broadcasting import broadcast_dims
from daphne_py.builtins.tensors.layout import expanded, in_shape, reshaped
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.values.dims import checked_shape, dims_text
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.types import BOOL, F32, F64, Scalar, floating, promote, widened
from daphne_py.values.value import Value


@overload
def in_floats(site: Site, operands: Sequence[Any], shape: Shape, /) -> Matrix: ...
@overload
def in_floats(site: Site, operands: Sequence[Any], *shapes: Shape) -> tuple[Any, ...]: ...
def in_floats(site: Site, operands: Sequence[Any], *shapes: Shape) -> Any:
    """Applies the site's operation in f32 if every matrix is, and otherwise in f64."""
    assert site.operation is not None
    common = F32
    for each in operands:
        if type(each) is Matrix and each.type is not F32:
            common = F64
    cast = [site.cast(e, common) if type(e) is Matrix else e for e in operands]
    return site.apply(site.operation, cast, *[(shape, common) for shape in shapes])


def require_product(left: Matrix, right: Matrix) -> None:
    if left.cols == right.rows:
        return
    hint = None
    if left.cols == right.cols:
        hint = "transposing the right side with t() would fit"
    elif left.rows == right.rows:
        hint = "transposing the left side with t() would fit"
    raise DaphneError(
        "shape-mismatch",
        f"cannot multiply a {left} matrix by a {right} matrix: "
        f"{counted(left.cols, 'column')} against {counted(right.rows, 'row')}",
        hint=hint,
    )


def multiply(site: Site, left: Value, right: Value) -> Matrix:
    """`left @ right`."""
    left = to_numeric_matrix(left, "the left side of `@`")
    right = to_numeric_matrix(right, "the right side of `@`")
    require_product(left, right)
    left, right = _factors(site, left, right)
    return site.apply(kernels.matmul, (left, right), ((left.rows, right.cols), left.type))


def _factors(site: Site, left: Matrix, right: Matrix) -> tuple[Matrix, Matrix]:
    common = promote(left.type, right.type)
    if common.is_integer:
        common = widened(common)
    return site.cast(left, common), site.cast(right, common)


@builtin("matmul", kernels.batched_matmul)
def matmul(site: Site, lhs: Numbers, rhs: Numbers) -> Matrix:
    """Products over the last two [dims](dims.md). The dims before them broadcast, as in NumPy.

    A vector serves as a row on the left and as a column on the right, and that dim is dropped.
    """
    both = f"cannot multiply dims {dims_text(lhs.dims)} by {dims_text(rhs.dims)}"
    if not (lhs.dims and rhs.dims):
        raise DaphneError("shape-mismatch", f"{both}: each side needs a dim")
    *left_batch, rows, inner = lhs.dims if len(lhs.dims) > 1 else (1, *lhs.dims)
    *right_batch, other, cols = rhs.dims if len(rhs.dims) > 1 else (*rhs.dims, 1)
    if inner != other:
        message = f"{both}: {counted(inner, 'column')} against {counted(other, 'row')}"
        raise DaphneError("shape-mismatch", message)
    batch = broadcast_dims(f"{both}, with batches of", tuple(left_batch), tuple(right_batch))
    dims = *batch, *lhs.dims[-2:-1], *(rhs.dims[-1:] if len(rhs.dims) > 1 else ())
    checked_shape(dims)
    count, (lhs, rhs) = math.prod(batch), _factors(site, lhs, rhs)
    if math.prod(right_batch) == 1:
        lhs, rhs = in_shape(site, lhs, (count * rows, inner)), in_shape(site, rhs, (inner, cols))
        return reshaped(site, multiply(site, lhs, rhs), dims)
    left = in_shape(site, expanded(site, lhs, (*batch, rows, inner)), (count, rows * inner))
    right = in_shape(site, expanded(site, rhs, (*batch, inner, cols)), (count, inner * cols))
    operands = left, right, kernels.Factor(rows, inner), kernels.Factor(inner, cols)
    products = site.apply(kernels.batched_matmul, operands, ((count, rows * cols), left.type))
    return reshaped(site, products, dims)


@builtin("syrk", kernels.matmul)
def syrk(site: Site, arg: Numbers) -> Matrix:
    """`t(arg) @ arg`."""
    return multiply(site, transpose(site, arg), arg)


@builtin("gemv", kernels.matmul)
def gemv(site: Site, lhs: Numbers, rhs: Numbers) -> Matrix:
    """`t(lhs) @ rhs`, for a column `rhs`."""
    if rhs.shape != (lhs.rows, 1):
        message = f"gemv needs a {lhs.rows}x1 column for a {lhs} matrix, not a {rhs} matrix"
        raise DaphneError("shape-mismatch", message)
    return multiply(site, transpose(site, lhs), rhs)


@builtin("isSymmetric", kernels.is_symmetric)
def is_symmetric(site: Site, arg: Matrix) -> Scalar:
    """Whether a square matrix equals its transpose exactly."""
    require_square("isSymmetric", arg)
    return site.apply(kernels.is_symmetric, (arg,), (None, BOOL))


@builtin("solve", kernels.solve)
def solve(site: Site, lhs: Numbers, rhs: Numbers) -> Matrix:
    """X with `lhs @ X == rhs`. A singular `lhs` is an error."""
    require_square("solve", lhs)
    if rhs.rows != lhs.rows:
        message = f"solve needs {counted(lhs.rows, 'row')} for a {lhs} system, not a {rhs} matrix"
        raise DaphneError("shape-mismatch", message)
    common = floating(promote(lhs.type, rhs.type))
    # `lhs` keeps its own precision, by which it is judged singular.
    operands = site.cast(lhs, floating(lhs.type)), site.cast(rhs, common)
    return site.apply(kernels.solve, operands, (rhs.shape, common))


@builtin("lstsq", kernels.least_squares)
def lstsq(site: Site, lhs: Numbers, rhs: Numbers) -> Matrix:
    """X with the least sum of squares of `lhs @ X - rhs`. Of several, it is the shortest."""
    if rhs.rows != lhs.rows:
        message = f"lstsq needs {counted(lhs.rows, 'row')} for a {lhs} system, not a {rhs} matrix"
        raise DaphneError("shape-mismatch", message)
    return in_floats(site, [lhs, rhs], (lhs.cols, rhs.cols))


@builtin("inverse", kernels.inverse)
def inverse(site: Site, arg: Numbers) -> Matrix:
    """The inverse of a square matrix. A singular one is an error."""
    require_square("inverse", arg)
    return in_floats(site, [arg], (arg.rows, arg.cols))


@builtin("norm", kernels.norm)
def norm(site: Site, arg: Numbers) -> Scalar:
    """The square root of the sum of squares: a vector's length, a matrix's Frobenius norm."""
    common = floating(arg.type)
    return site.apply(kernels.norm, (site.cast(arg, common),), (None, common))


@builtin("eigen", kernels.eigen)
def eigen(site: Site, arg: Numbers) -> tuple[Matrix, Matrix]:
    """The eigenvalues of a symmetric matrix as a descending column, and its eigenvectors.

    Each vector is a column of length 1 whose largest entry is positive.
    """
    require_square("eigen", arg)
    return in_floats(site, [arg], (arg.rows, 1), (arg.rows, arg.cols))


@builtin("cholesky", kernels.cholesky)
def cholesky(site: Site, arg: Numbers) -> Matrix:
    """The lower triangular L with `L @ t(L) == arg`, for a symmetric positive definite matrix."""
    require_square("cholesky", arg)
    return in_floats(site, [arg], (arg.rows, arg.cols))


@builtin("lu", kernels.lu)
def lu(site: Site, arg: Numbers) -> tuple[Matrix, Matrix, Matrix]:
    """P, L and U with `P @ arg == L @ U`: a permutation, a unit lower and an upper triangle."""
    rows, cols, inner = *arg.shape, min(arg.shape)
    return in_floats(site, [arg], (rows, rows), (rows, inner), (inner, cols))


@builtin("qr", kernels.qr)
def qr(site: Site, arg: Numbers) -> tuple[Matrix, Matrix]:
    """Q and R with `Q @ R == arg`.

    Q has min(rows, columns) orthonormal columns. R is upper triangular, with no negative value on
    its diagonal.
    """
    rows, cols, inner = *arg.shape, min(arg.shape)
    return in_floats(site, [arg], (rows, inner), (inner, cols))


@builtin("svd", kernels.svd)
def svd(site: Site, arg: Numbers) -> tuple[Matrix, Matrix, Matrix]:
    """U, S and V with `U @ diagMatrix(S) @ t(V) == arg`.

    S is a descending column of min(rows, columns) values. The largest entry of each column of V is
    positive.
    """
    rows, cols, inner = *arg.shape, min(arg.shape)
    return in_floats(site, [arg], (rows, inner), (inner, 1), (cols, inner))
