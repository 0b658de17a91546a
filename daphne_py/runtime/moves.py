"""The closures that take a value out of its variable at its last use."""

from typing import Any

from daphne_py.builtins.calling.kinds import as_cell
from daphne_py.builtins.operators import BINARY
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, located
from daphne_py.runtime.closures import Env, Evaluate, Execute, Outcome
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


def append_text(env: Env, slot: int, ending: Evaluate, site: Site) -> None:
    """`s = s + ending`. The variable changes only once nothing can fail any more."""
    text = env[slot]
    added = ending(env)
    try:
        if type(added) is not str:
            env[slot] = BINARY["+"].apply(site, [text, added])
            return
        require_room_for_text("the joined string", 1, as_cell(text, STR), as_cell(added, STR))
        # CPython extends a string in place if a local variable is its only holder. It looks for
        # Ctrl-C only at calls and loops, so not between these lines.
        env[slot] = None
        text += added
        env[slot] = text
    except FAILURES as failure:
        raise located(failure, site.span) from None
