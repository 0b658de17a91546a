"""Kernels for matrices that are mostly zeros, on SciPy's CSR. Importing this imports SciPy.

Each takes the operands of its reference kernel, with a `Sparse` in place of any array. It gives a
`Sparse`, what the reference gives, or `Cannot`: that depends on the cells, and is known
only once part of the work is done.
"""

import functools

from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Cannot, Operation, Run
from daphne_kernels.sparse import aggregate, construct, elementwise, products, reorganize

_KERNELS: dict[Operation, Run] = {
    **aggregate.RUNS,
    **products.RUNS,
    **reorganize.RUNS,
    **construct.RUNS,  # these make a sparse matrix from dense operands
    convert: lambda cells, dtype: cells.astype(dtype),
}


def kernel_for(operation: Operation) -> Run:
    if operation in _KERNELS:
        return _KERNELS[operation]
    if operation.traits.cellwise:
        return functools.partial(elementwise.cell_wise, operation.reference)
    return lambda *operands: Cannot("this operation has no sparse form")
