"""Kernels for matrices that are mostly zeros, on SciPy's CSR. Importing this imports SciPy.

Each takes the operands of its reference kernel, with a `Sparse` in place of any array. It gives a
`Sparse`, what the reference gives, or None to decline: that depends on the cells, and is known
only once part of the work is done.
"""

from daphne_kernels.registry import Operation, Run
from daphne_kernels.sparse import aggregate, construct, elementwise, products, reorganize

KERNELS: dict[Operation, Run] = aggregate.RUNS | elementwise.RUNS | products.RUNS | reorganize.RUNS
MAKERS: dict[Operation, Run] = construct.RUNS  # these make a sparse matrix from dense operands


def why_dense(operation: Operation | None) -> str:
    """For the error of a result that has no room, although an operand is sparse."""
    if operation in elementwise.RUNS:
        return "the zeros of the sparse operand do not stay zeros here; 0 / 0 and 0 * inf are nan"
    if operation in products.RUNS:
        return "a sparse product fills up if a factor holds nan or inf, or has too few zeros"
    if operation in reorganize.RUNS:
        return "too many cells are not zero, or 0 and -0 are mixed; `X + 0` turns -0 into 0"
    return "this operation has no sparse form"
