"""The cell-wise operations that are composed of the steps of `lowering`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.registry import OPERATIONS
from daphne_kernels.simd.codegen.lowering import Target, Term, lower
from daphne_kernels.tracing import traced


def lower_operation(
    target: Target,
    name: str,
    operands: list[Term],
    dtype: np.dtype[Any],
    emit: Callable[..., Term] | None = None,
) -> Term:
    """A step of `lowering`, or ReLU, or a `traceable` operation. `emit` may replace `lower`."""
    emit = emit or partial(lower, target)
    if name == "relu":
        return lower(target, "maximum", [target.constant(0, dtype), *operands], dtype)
    if name not in OPERATIONS or not OPERATIONS[name].traits.traceable:
        return emit(name, operands, dtype)
    trace = traced(OPERATIONS[name].reference, dtype, len(operands))
    given = [*operands, *(target.constant(each, dtype) for each in trace.constants)]
    terms: list[Term] = []
    for step, _, inputs in trace.steps:
        if step == "operand":
            terms.append(given[inputs[0]])
        else:
            terms.append(emit(step, [terms[at] for at in inputs], dtype))
    return terms[-1]
