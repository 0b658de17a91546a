"""One product for each row of two operands."""

from daphne_kernels.reference import linear_algebra
from daphne_kernels.registry import Answer, Array, Cannot, Slower
from daphne_kernels.simd.matmul import blocking
from daphne_kernels.simd.matmul.blocking import Factor, Finish, Shape
from daphne_kernels.simd.matmul.calls import FEWEST_LAYER_PRODUCTS, on_demand
from daphne_kernels.simd.matmul.layers import TOO_LONG, unfit
from daphne_kernels.simd.matmul.plan import MOST_CHUNKS
from daphne_kernels.simd.schedule.builder import Schedule
from daphne_kernels.simd.schedule.kernel import Direct, Scheduled
from daphne_kernels.simd.schedule.places import Buffer

_NARROWEST = 8  # rows or columns; most of a tile would be idle with fewer


@Scheduled
def products(
    schedule: Schedule,
    left: Buffer,
    right: Buffer,
    first: linear_algebra.Factor,
    second: linear_algebra.Factor,
) -> Buffer | Cannot | Slower:
    if refused := unfit(left, right):
        return refused
    rows, terms = first[first.is_transposed], first[not first.is_transposed]
    shape = Shape(rows, second[not second.is_transposed], terms, batch=left.shape[0])
    if shape.chunks > MOST_CHUNKS:
        return TOO_LONG
    is_large = max(left.size, right.size) * _NARROWEST > FEWEST_LAYER_PRODUCTS
    if is_large and min(shape[:2]) < _NARROWEST and not schedule.is_forced:
        return _SLOWER._replace(reason="the matrices are too narrow")

    def factor(cells: Buffer, held: linear_algebra.Factor) -> Factor:
        if cells.strides[1] != cells.itemsize:
            cells = schedule.contiguous(cells)
        layout = "columns" if held.is_transposed else "rows"
        return Factor(cells, layout, held.cols * cells.itemsize, cells.strides[0])

    result = schedule.empty((shape.batch, rows * shape.columns), left.dtype)
    blocking.multiply(schedule, factor(left, first), factor(right, second), shape, Finish(), result)
    return result


_, _SLOWER = on_demand("batched", "products", "compiling would take far longer")


def _single(
    left: Array, right: Array, first: linear_algebra.Factor, second: linear_algebra.Factor
) -> Answer:
    if left.size * second[not second.is_transposed] < FEWEST_LAYER_PRODUCTS:
        return _SLOWER
    return products(left, right, first, second)


batched_matmul = Direct(products.scheduler, _single)
