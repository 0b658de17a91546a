"""The closures that take a value out of its variable at its last use."""

from collections.abc import Callable
from typing import Any

from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.operators import BINARY
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, located
from daphne_py.resolve.program import Bindings
from daphne_py.runtime.closures import Env, Evaluate, Execute, Outcome
from daphne_py.syntax import nodes
from daphne_py.values.backup import backed_up
from daphne_py.values.text import require_room_for_text
from daphne_py.values.types import STR


def move(slot: int) -> Evaluate:
    def moved(env: Env) -> Any:
        value = env[slot]
        env[slot] = None
        return value

    return moved


def move_with_backup(slot: int) -> Evaluate:
    def moved(env: Env) -> Any:
        value = env[slot]
        env[slot] = backed_up(value)
        return value

    return moved


def release_before(slots: list[int], run: Execute) -> Execute:
    def releasing(env: Env) -> Outcome:
        for slot in slots:
            env[slot] = None
        return run(env)

    return releasing


def release_after(slots: list[int], run: Execute) -> Execute:
    def releasing(env: Env) -> Outcome:
        if (outcome := run(env)) is None:  # where a jump leads, they may be needed
            for slot in slots:
                env[slot] = None
        return outcome

    return releasing


def may_extend_text(variable: nodes.Name, value: nodes.Expression) -> bool:
    """Whether it is `x + ...`, but not a counter's `x + 1`, which a test for text would slow."""
    is_counter = True
    while isinstance(value, nodes.Binary) and value.operator == "+" and not value.hint:
        is_counter &= isinstance(value.right, nodes.Literal) and value.right.value_type != "str"
        value = value.left
    return not is_counter and isinstance(value, nodes.Name) and value.name == variable.name


def without_first_term(node: nodes.Expression, bindings: Bindings) -> nodes.Expression:
    """`"" + a + b` for `s + a + b`."""
    if isinstance(node, nodes.Binary):
        left = without_first_term(node.left, bindings)
        return nodes.Binary(node.span, "+", left, node.right, None)
    bindings.constants[empty := nodes.Literal(node.span, "", "str")] = ""
    return empty


def add_to(slot: int, total: Evaluate, build_ending: Callable[[], Evaluate], site: Site) -> Execute:
    """`x = x + ...`, which extends a string in place, once nothing can fail any more."""
    ending: Evaluate | None = None  # built on first use, as most sums are of numbers
    context = site.context

    def append(env: Env) -> None:
        nonlocal ending
        if site.operation in context.operations or not context.computes:
            env[slot] = total(env)
            return
        text, ending = env[slot], ending or build_ending()
        added = ending(env)
        try:
            if type(added) is not str:
                env[slot] = BINARY["+"].apply(site, [text, added])
                return
            require_room_for_text("the joined string", 1, as_cell(text, STR), as_cell(added, STR))
            # CPython extends a string in place if a local variable is its only holder. It looks
            # for Ctrl-C only at calls and loops, so not between these lines.
            env[slot] = None
            text += added
            env[slot] = text
        except FAILURES as failure:
            raise located(failure, site.span) from None

    def add(env: Env) -> None:
        if type(env[slot]) is str:
            append(env)
        else:
            env[slot] = total(env)

    return add
