"""Assignments to a part of a variable: a region, a member, or a part of a member."""

from collections.abc import Callable
from typing import Any

from daphne_kernels.reference.reorganize import assign as assignment
from daphne_py.builtins import indexing, members
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, located
from daphne_py.runtime.closures import Env, Evaluate, Execute
from daphne_py.runtime.expressions import Expressions
from daphne_py.syntax import nodes
from daphne_py.values.frame import Frame

# Takes a site, a list and a slot in it, then two subscripts and the value.
Write = Callable[[Site, list[Any], int, Any, Any, Any], None]


def store_part(
    expressions: Expressions,
    slot: int,
    part: nodes.Index | nodes.Filter | nodes.Member,
    value: Evaluate,
) -> Execute:
    site = expressions.site(part.span, assignment)
    first, second, write = _last_step(expressions, part)
    path, outer = [], part.target
    while isinstance(outer, nodes.Member):
        path.append(outer)
        outer = outer.target
    steps = [(member.span, expressions.key(member)) for member in reversed(path)]

    def assign_part(env: Env) -> None:
        result = value(env)
        try:
            write(site, env, slot, first(env), second(env), result)
        except FAILURES as failure:
            raise located(failure, site.span) from failure.__cause__

    def descend(holder: list[Any], at: int, level: int, keys: list[Any], rest: list[Any]) -> None:
        try:
            if level == len(steps):
                write(site, holder, at, *rest)
            else:
                members.change(
                    holder, at, keys[level], lambda inner: descend(inner, 0, level + 1, keys, rest)
                )
        except FAILURES as failure:
            span = steps[level][0] if level < len(steps) else site.span
            raise located(failure, span) from failure.__cause__

    def assign_nested(env: Env) -> None:
        # All is evaluated first: while a member is being changed, its container lacks it.
        result, keys = value(env), [key(env) for _, key in steps]
        descend(env, slot, 0, keys, [first(env), second(env), result])

    return assign_nested if steps else assign_part


def _last_step(
    expressions: Expressions, part: nodes.Index | nodes.Filter | nodes.Member
) -> tuple[Evaluate, Evaluate, Write]:
    if isinstance(part, nodes.Member):
        return expressions.key(part), lambda env: None, _write_member
    rows, columns = expressions.subscripts(part)
    if not (watch := expressions.comparison_watch(part)):
        return rows, columns, indexing.write

    def write(site: Site, holder: list[Any], slot: int, rows: Any, cols: Any, value: Any) -> None:
        watch(holder[slot], rows, cols)
        indexing.write(site, holder, slot, rows, cols, value)

    return rows, columns, write


def _write_member(site: Site, holder: list[Any], slot: int, key: Any, _: None, value: Any) -> None:
    if type(holder[slot]) is Frame and isinstance(key, str):
        indexing.write(site, holder, slot, None, key, value)
    else:
        members.write(holder, slot, key, value)
