"""Optimizers

The parameters `W`, their gradient `dW` and the optimizer's state are alike: numbers, matrices of
one shape, or lists or dicts of such. A dict's integers are counters, and stay as they are.
[`nn/optimizers`](neural-networks.md) calls these, and makes the first state.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from daphne_kernels.gradient import apply
from daphne_kernels.reference.elementwise import sqrt
from daphne_kernels.reference.optimizers import RULES, Update, optimizer_step
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Handed, Number
from daphne_py.builtins.casts import in_type
from daphne_py.builtins.gradients.terms import term_of
from daphne_py.builtins.members import existing_key
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_integer, to_scalar, wrong_type
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.matrix import Matrix, Shape, is_unshared
from daphne_py.values.storage.dense import Dense
from daphne_py.values.taped import source_of
from daphne_py.values.types import F32, F64, OF_SCALAR, STR, ValueType, floating
from daphne_py.values.value import Value, describe

_NAMES = {"w": "W", "dw": "dW", "m": "M", "v": "V"}
_optimizer = partial(builtin, operation=optimizer_step, renamed=_NAMES)


@_optimizer("sgd_step")
def sgd_step(site: Site, w: Handed, dw: Handed, rate: Number) -> Value:
    """`W - rate * dW`."""
    new: Value = _step(site, "sgd", {"W": w, "dW": dw}, _in_f64(site, rate))[0]
    return new


@_optimizer("nesterov_step")
def nesterov_step(
    site: Site, w: Handed, dw: Handed, v: Handed, rate: Number, momentum: Number = 0.9
) -> tuple[Value, Value]:
    """A step with Nesterov momentum, in PyTorch's form. Results: the new W and velocity V."""
    new, velocity = _step(
        site, "nesterov", {"W": w, "dW": dw, "V": v}, _in_f64(site, rate, momentum)
    )
    return new, velocity


@_optimizer("adam_step")
def adam_step(
    site: Site,
    w: Handed,
    dw: Handed,
    m: Handed,
    v: Handed,
    step: Number,
    rate: Number = 0.001,
    beta1: Number = 0.9,
    beta2: Number = 0.999,
    eps: Number = 1e-8,
    decay: Number = 0.0,
) -> tuple[Value, Value, Value]:
    """A step of Adam, or with `decay` of AdamW. Results: the new W, M and V.

    M and V are the running means of the gradient and of its square. `step` counts from 1.
    """
    if (step := to_integer(step, "`step` of adam_step")) < 1:
        raise DaphneError("bad-argument", f"Adam counts its steps from 1, but `step` is {step}")
    size, b1, b2, floor, shrinks = _in_f64(site, rate, beta1, beta2, eps, decay)
    # Both means start at 0, and dividing by 1 - beta^step takes that bias out.
    share1, share2 = 1 - b1 ** float(step), 1 - b2 ** float(step)
    numbers = 1 - size * shrinks, b1, 1 - b1, b2, 1 - b2, share2, floor, size / share1
    new, mean, square = _step(site, "adam", {"W": w, "dW": dw, "M": m, "V": v}, numbers)
    return new, mean, square


def _in_f64(site: Site, *numbers: Any) -> list[Any]:
    """As terms if `grad` follows any of them."""
    if any(map(source_of, numbers)):
        return [term_of(site, in_type(site, each, F64)) for each in numbers]
    return [np.float64(each) for each in numbers]


def _step(site: Site, rule: str, handed: dict[str, list[Any]], numbers: Sequence[Any]) -> list[Any]:
    """The new parameters and state."""
    members, trained, outlines = _taken_apart(handed)
    batches: dict[ValueType, list[list[Any]]] = {}
    for row in trained:
        if site.context.computes and not site.backend and _suits_kernel(row):
            batches.setdefault(row[0].type, []).append(row)
        else:
            row[:] = _in_operations(site, rule, row, numbers)
    slots = [at for at, name in enumerate(handed) if name != "dW"]
    for value_type, rows in batches.items():
        overwrites = [is_unshared(row, at) for row in rows for at in slots]
        update = Update(rule, len(slots), tuple(numbers), overwrites)
        specs = [(row[0].shape, value_type) for row in rows for _ in slots]
        found = site.apply(optimizer_step, (update, *(e for row in rows for e in row)), *specs)
        results = iter(found if len(specs) > 1 else [found])
        for row in rows:
            for at in slots:
                row[at] = next(results)
    return [with_leaves(outlines[at], (row[at] for row in members[at])) for at in slots]


def _taken_apart(
    handed: dict[str, list[Any]],
) -> tuple[list[list[list[Any]]], list[list[Any]], list[Any]]:
    """The arguments' leaves, in rows that alone hold them, so that the unshared ones show.

    Gives each argument's rows in its own order, the rows to train, and each argument's structure.
    """
    values = [holder.pop() for holder in handed.values()]
    members = [[[each] * len(values) for each in leaves(value)] for value in values]
    outlines = [
        with_leaves(value, range(len(rows))) for value, rows in zip(values, members, strict=True)
    ]
    trained = []
    for places in _alike(list(handed), outlines, members):
        trained.append(row := [members[at][place][0] for at, place in enumerate(places)])
        for at, place in enumerate(places):
            members[at][place] = row
    return members, trained, outlines


def _alike(names: list[str], outlines: list[Any], members: list[Any]) -> Iterator[Sequence[int]]:
    """For each parameter to train, its place among the leaves of each argument."""
    pending: list[Sequence[Any]] = [outlines]
    while pending:
        parts = pending.pop()
        values = [members[at][e][0] if type(e) is int else e for at, e in enumerate(parts)]
        for name, value in zip(names, values, strict=True):
            _require_alike(name, value, values[0])
        if type(first := parts[0]) is List:
            pending += zip(*(each.elements for each in parts), strict=True)
        elif type(first) is Dict:
            for key, member in first.entries.items():
                kind = _type_of(members[0][member][0]) if type(member) is int else None
                if kind is None or kind is STR or kind.is_float:
                    pending.append([each.member(existing_key(each, key)) for each in parts])
        else:
            yield parts


def _type_of(value: Any) -> ValueType | None:
    return value.type if type(value) is Matrix else OF_SCALAR.get(type(value))


def _shape_of(value: Any) -> Shape:
    return value.shape if type(value) is Matrix else (1, 1)


def _require_alike(name: str, given: Any, like: Any) -> None:
    if type(given) is type(like) is Dict:
        if extra := [key for key in given.entries if key not in like.entries]:
            raise DaphneError("key", f'`{name}` has the key "{extra[0]}", which W lacks')
    elif type(given) is type(like) is List:
        if given.length != like.length:
            message = f"is a list of length {given.length}, but must have length {like.length}"
            raise DaphneError("shape-mismatch", f"`{name}` {message}")
    elif type(like) in (List, Dict):
        raise wrong_type(f"`{name}`", f"a {type(like).__name__.lower()} where W has one", given)
    elif _type_of(given) in (None, STR):
        raise wrong_type(f"`{name}`", "a number or a matrix of them where it is trained", given)
    elif _shape_of(given) != _shape_of(like):
        found = f"a {given.rows}x{given.cols} matrix" if type(given) is Matrix else describe(given)
        wanted = f"{like.rows}x{like.cols}" if type(like) is Matrix else "a scalar"
        raise DaphneError("shape-mismatch", f"`{name}` is {found}, but must be {wanted}")


def _suits_kernel(row: list[Any]) -> bool:
    return all(
        type(each) is Matrix and type(each.storage) is Dense and each.type is row[0].type
        for each in row
    ) and row[0].type in (F32, F64)


def _in_operations(site: Site, rule: str, row: list[Any], numbers: Sequence[Any]) -> list[Any]:
    """The new row, one operation at a time, so that every executor and storage can follow."""
    like = term_of(site, row[0])
    common = floating(like.type)
    terms = [term_of(site, site.cast(term_of(site, each).matrix(), common)) for each in row]
    factors = [
        float(each) if type(each) is np.float64 else term_of(site, site.cast(each.matrix(), common))
        for each in numbers
    ]
    found = [each.matrix() for each in RULES[rule](partial(apply, sqrt), *terms, *factors)]
    if type(row[0]) is Matrix:
        new: list[Any] = [site.with_dims(each, like.shape) for each in found]
    else:
        new = [to_scalar(site.item(each), "") for each in found]
    return [new[0], None, *new[1:]]
