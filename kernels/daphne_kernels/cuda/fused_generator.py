"""Writes a fused formula as CUDA C, for the kernel in source/fused.cu."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.cuda import compiler, launch
from daphne_kernels.cuda.c_target import CTarget, type_name
from daphne_kernels.fusion import Step
from daphne_kernels.simd.codegen.lowering import Term, combine, neutral
from daphne_kernels.simd.codegen.operations import lower_operation

# Otherwise a product and a sum would round once, where the script's operators round twice.
OPTIONS = (*compiler.OPTIONS, "--fmad=false")


class Code(NamedTuple):
    source: str
    may_fault: bool


@lru_cache(256)
def generate(
    steps: tuple[Step, ...], scalars: tuple[bool, ...], aggregate: str | None, result: np.dtype[Any]
) -> Code:
    """An operand is a scalar, or an address and two strides. No size or value is in the code."""
    target, terms, parameters = CTarget(), list[Term](), {}
    for name, dtype, inputs in steps:
        if name != "operand":
            terms.append(lower_operation(target, name, [terms[i] for i in inputs], dtype))
            continue
        operand, kind = f"x{inputs[0]}", type_name(dtype)
        if scalars[inputs[0]]:
            parameters[inputs[0]] = {operand: kind}
        else:
            down, across = f"{operand}_down", f"{operand}_across"
            parameters[inputs[0]] = {operand: f"const {kind}*", down: "Index", across: "Index"}
            operand += f"[row * {down} + column * {across}]"
        terms.append(target.named(operand, dtype))
    listed = [each for position in sorted(parameters) for each in parameters[position].items()]
    lines = [
        f"typedef {type_name(result)} Result;",
        f"#define PARAMETERS {', '.join(f'{kind} {name}' for name, kind in listed)}",
        f"#define ARGUMENTS {', '.join(name for name, _ in listed)}",
        _function(
            "formula(Index row, Index column, int* fault, PARAMETERS)",
            target,
            target.cast(terms[-1], result),
        ),
        *(_aggregation(aggregate, result) if aggregate else ()),
    ]
    generated = "".join(f"{line}\n" for line in lines)
    return Code(launch.text("common") + generated + launch.text("fused"), target.may_fault)


def _aggregation(aggregate: str, dtype: np.dtype[Any]) -> tuple[str, ...]:
    first, step = CTarget(), CTarget()
    total = combine(step, aggregate, Term("total", dtype), Term("value", dtype))
    return (
        "#define AGGREGATES",
        _function("neutral()", first, neutral(first, aggregate, dtype)),
        _function("combine(Result total, Result value)", step, total),
    )


def _function(signature: str, body: CTarget, value: Term) -> str:
    return f"__device__ __forceinline__ Result {signature} {body.returning(value)}"
