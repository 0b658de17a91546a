"""Products, solvers and decompositions, through BLAS and LAPACK."""

from typing import NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.gradient import Jointly, Pullbacks, Term, apply, rule_of
from daphne_kernels.reference.aggregate import over_length
from daphne_kernels.reference.reorganize import triangle
from daphne_kernels.reference.solver import solution
from daphne_kernels.registry import Array, Traits, operation, operation_with
from daphne_kernels.system import memory
from daphne_kernels.system.interruptible import interruptible

SHORT_PRODUCT = 256  # multiplications
_F32_TERMS = 1 << 12  # that drift by less than 2e-5 when BLAS adds them in one run


def _cubic(cells: Array, *others: Array) -> int:
    return int(cells.size * max([min(cells.shape), *(other.shape[1] for other in others)]))


@operation_with(Traits(weights=slice(1, 2)))
@interruptible(lambda left, right: left.size * right.shape[1])
def matmul(left: Array, right: Array) -> Array:
    if 0 < left.size * right.shape[1] <= SHORT_PRODUCT and left.dtype.kind == "f":
        return _in_order(left, right)
    if left.dtype.kind != "f" and _suits_floats(left, right):
        floats = right.astype(np.float64)
        other = floats.T if _are_transposes(left, right) else left.astype(np.float64)
        exact: Array = (other @ floats).astype(np.int64)
        return exact.astype(left.dtype, copy=False)
    if would_drift(left, right):
        return in_short_sums(left, right)
    if _are_transposes(left, right):
        # NumPy takes BLAS's syrk, which is exactly symmetric, only for a contiguous matrix.
        if not (right.flags.c_contiguous or right.flags.f_contiguous):
            right = right.copy()
        left = right.T
    result: Array = left @ right
    return result


def _in_order(left: Array, right: Array) -> Array:
    """Terms are added first to last, as in a compiled loop. BLAS's bits depend on the processor."""
    if type(left) is not np.ndarray:
        return left @ right
    terms = np.multiply(left.T[:, :, None], right[:, None], order="C")
    # NumPy adds in order across memory, but pairwise along it.
    sums: Array = (
        np.add.reduce(terms) if terms.size > len(terms) else np.add.accumulate(terms)[-1] + 0
    )
    return sums


class Factor(NamedTuple):
    """How each row of an operand holds a matrix, and whether the product takes its transpose."""

    rows: int
    cols: int
    is_transposed: bool = False

    def flipped(self) -> "Factor":
        return self._replace(is_transposed=not self.is_transposed)

    def stack(self, cells: Array) -> Array:
        stack = cells.reshape((len(cells), self.rows, self.cols))
        return stack.transpose((0, 2, 1)) if self.is_transposed else stack


@operation_with(Traits(rowwise=2))
@interruptible(lambda left, right, first, second: left.size * max(second.rows, second.cols))
def batched_matmul(left: Array, right: Array, first: Factor, second: Factor) -> Array:
    """One product for each row."""
    lefts, rights = first.stack(left), second.stack(right)
    if len(left) and would_drift(lefts[0], rights[0]):
        result = np.stack([in_short_sums(*pair) for pair in zip(lefts, rights, strict=True)])
    else:
        result = lefts @ rights
    return result.reshape((len(left), lefts.shape[1] * rights.shape[2]))


def would_drift(left: Array, right: Array) -> bool:
    """BLAS adds in blocks in a product of two matrices, but not if one of them is a vector."""
    return len(right) > _F32_TERMS and left.dtype == np.float32 and 1 in (len(left), right.shape[1])


def in_short_sums(left: Array, right: Array) -> Array:
    """The product, as a sum in f64 of products with few terms."""
    runs, rest = divmod(len(right), _F32_TERMS)
    whole = runs * _F32_TERMS
    lefts = left[:, :whole].reshape(len(left), runs, _F32_TERMS).swapaxes(0, 1)
    rights = right[:whole].reshape(runs, _F32_TERMS, right.shape[1])
    sums: Array = (lefts @ rights).sum(0, np.float64)
    if rest:
        sums += left[:, whole:] @ right[whole:]
    return sums.astype(np.float32)


def _suits_floats(left: Array, right: Array) -> bool:
    """Whether BLAS, which has no integer product, is exact here and repays the conversion."""
    if min(*left.shape, *right.shape) < 16:
        return False
    needed = 8 * (left.size + right.size + 2 * len(left) * right.shape[1])
    if needed > memory.UNCHECKED_BYTES and needed > memory.available_bytes():
        return False
    largest = [max(-int(cells.min()), int(cells.max())) for cells in (left, right)]
    return largest[0] * largest[1] * len(right) <= 2**53


def are_laid_out_as_transposes(left: Array, right: Array) -> bool:
    return left.shape == right.shape[::-1] and left.strides == right.strides[::-1]


def _are_transposes(left: Array, right: Array) -> bool:
    return are_laid_out_as_transposes(left, right) and left.ctypes.data == right.ctypes.data


def _refuse_non_finite(cells: Array) -> None:
    if not np.isfinite(cells).all():
        raise KernelError("domain", "the matrix holds nan or inf")


@operation
@interruptible(_cubic)
def solve(system: Array, right_side: Array) -> Array:
    return solution(system, right_side).astype(right_side.dtype, copy=False)


@operation
def inverse(cells: Array) -> Array:
    result: Array = solve(cells, np.eye(len(cells), dtype=cells.dtype))
    return result


@operation
def is_symmetric(cells: Array) -> bool:
    return not np.triu(cells != cells.T, 1).any()  # the diagonal may hold NaN


def _refuse_asymmetry(cells: Array) -> None:
    _refuse_non_finite(cells)
    gaps = np.abs(cells - cells.T)
    # Rounding in the sums that made the matrix: generous, yet far below a real asymmetry.
    if gaps.max(initial=0) > np.finfo(cells.dtype).eps ** (2 / 3) * np.abs(cells).max(initial=0):
        row, col = np.unravel_index(gaps.argmax(), gaps.shape)
        raise KernelError(
            "domain",
            f"the matrix is not symmetric: [{row}, {col}] is {cells[row, col]} "
            f"but [{col}, {row}] is {cells[col, row]}",
        )


def _signs(vectors: Array) -> Array:
    """For each column, the sign that makes its largest entry positive: the first, on a tie."""
    if not vectors.size:
        return np.ones((1, vectors.shape[1]), vectors.dtype)
    sizes = np.abs(vectors)
    tied = sizes >= sizes.max(axis=0) * (1 - 8 * np.finfo(vectors.dtype).eps)
    result: Array = np.sign(np.take_along_axis(vectors, tied.argmax(axis=0, keepdims=True), 0))
    return result


@operation
@interruptible(_cubic)
def eigen(cells: Array) -> tuple[Array, Array]:
    _refuse_asymmetry(cells)
    values, vectors = np.linalg.eigh(cells)
    vectors = vectors[:, ::-1]
    # Adding zero turns the -0 that a change of sign leaves into 0.
    return values[::-1, None] + 0, vectors * _signs(vectors) + 0


@operation
@interruptible(_cubic)
def cholesky(cells: Array) -> Array:
    _refuse_asymmetry(cells)
    try:
        return np.linalg.cholesky(cells)
    except np.linalg.LinAlgError:
        raise KernelError("domain", "the matrix is not positive definite") from None


@operation
@interruptible(_cubic)
def lu(cells: Array) -> tuple[Array, Array, Array]:
    """P, L and U with P @ cells = L @ U."""
    import scipy.linalg

    _refuse_non_finite(cells)
    rows, cols = cells.shape
    if not cells.size:
        return np.eye(rows), np.empty((rows, 0)), np.empty((0, cols))
    permutation, lower, upper = scipy.linalg.lu(cells, check_finite=False)
    return permutation.T, lower + 0, upper + 0


@operation
@interruptible(_cubic)
def qr(cells: Array) -> tuple[Array, Array]:
    _refuse_non_finite(cells)
    if not cells.size:
        return cells[:, :0], cells[:0]
    orthogonal, upper = np.linalg.qr(cells)
    signs = np.where(upper.diagonal() < 0, -1, 1).astype(cells.dtype)
    return orthogonal * signs + 0, upper * signs[:, None] + 0


@operation
@interruptible(_cubic)
def least_squares(system: Array, right_side: Array) -> Array:
    """Of all the best solutions, the shortest."""
    _refuse_non_finite(system)
    _refuse_non_finite(right_side)
    if not (system.size and right_side.size):
        return np.zeros((system.shape[1], right_side.shape[1]), system.dtype)
    try:
        return np.linalg.lstsq(system, right_side)[0]
    except np.linalg.LinAlgError:
        raise KernelError("domain", "the singular values did not converge") from None


@operation
@interruptible(_cubic)
def svd(cells: Array) -> tuple[Array, Array, Array]:
    _refuse_non_finite(cells)
    if not cells.size:
        return cells[:, :0], np.empty((0, 1)), cells[:0].T
    try:
        left, values, right = np.linalg.svd(cells, full_matrices=False)
    except np.linalg.LinAlgError:
        raise KernelError("domain", "the singular values did not converge") from None
    signs = _signs(right.T)
    return left * signs + 0, values[:, None], right.T * signs + 0


@operation
def norm(cells: Array) -> float:
    # Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
    exponent = np.frexp(float(np.abs(cells).max()) if cells.size else 0)[1]
    scaled = np.ldexp(cells.astype(np.float64, copy=False), -exponent)
    return float(np.ldexp(float(np.linalg.norm(scaled)), exponent))


# Gradient rules. `y` is the result, and `d` its gradient.
matmul.gradient = lambda y, a, b: (lambda d: d @ b.T, lambda d: a.T @ d)
inverse.gradient = lambda y, x: lambda d: -(y.T @ d @ y.T)
norm.gradient = lambda y, x: lambda d: over_length(d, y) * x


@rule_of(batched_matmul)
def _(result: Term, left: Term, right: Term, first: Factor, second: Factor) -> Pullbacks:
    outer = Factor(first[first.is_transposed], second[not second.is_transposed])
    left_shape, right_shape = left.shape, right.shape

    def of_left(d: Term) -> Term:
        if first.is_transposed:
            return apply(batched_matmul, right, d, second, outer.flipped(), shape=left_shape)
        return apply(batched_matmul, d, right, outer, second.flipped(), shape=left_shape)

    def of_right(d: Term) -> Term:
        if second.is_transposed:
            return apply(batched_matmul, d, left, outer.flipped(), first, shape=right_shape)
        return apply(batched_matmul, left, d, first.flipped(), outer, shape=right_shape)

    return of_left, of_right


def _solved_transposed(system: Term, right_side: Term) -> Term:
    return apply(solve, system.T, right_side, shape=right_side.shape)


@rule_of(solve)
def _(result: Term, system: Term, right_side: Term) -> Pullbacks:
    def pullback(d: Term) -> tuple[Term | None, Term]:
        of_right_side = _solved_transposed(system, d)
        return -of_right_side @ result.T if system.is_wanted else None, of_right_side

    return Jointly(pullback)


@rule_of(cholesky)
def _(lower: Term, cells: Term) -> Pullbacks:
    """The gradient is symmetric, as the operand is."""

    def pullback(d: Term) -> Term:
        inner = lower.T @ d
        below = apply(triangle, inner, False, False, True)
        mirrored = (apply(triangle, inner, False, True, True) + below.T) * 0.5
        return _solved_transposed(lower, _solved_transposed(lower, mirrored).T)

    return pullback


def _fitted(system: Term, right_side: Term) -> Term:
    return apply(least_squares, system, right_side, shape=(system.shape[1], right_side.shape[1]))


@rule_of(least_squares)
def _(result: Term, system: Term, right_side: Term) -> Pullbacks:
    """The derivative of the pseudo-inverse, where the rank stays as it is."""

    def pullback(d: Term) -> tuple[Term | None, Term]:
        of_right = _fitted(system.T, d)
        if not system.is_wanted:
            return None, of_right
        by_residual = (right_side - system @ result) @ _fitted(system, of_right).T
        by_null_space = _fitted(system.T, result) @ (d - system.T @ of_right).T
        return by_residual + by_null_space - of_right @ result.T, of_right

    return Jointly(pullback)
