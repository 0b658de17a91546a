"""Lists and dicts, whose members may be unknown while their keys are known."""

from collections.abc import Callable, Hashable
from typing import Any

from daphne_py.analysis.examples import example
from daphne_py.analysis.sketches import Known, is_partial
from daphne_py.builtins import BUILTINS, lists, members
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.indexing import Bounds
from daphne_py.builtins.site import Site
from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.storage.base import Undecided

MOST_MEMBERS = 5000  # at all levels of a container that is followed
_MEMBER_PARAMETERS = ("elem", "default")


def weight(value: object) -> int:
    """How many members it has at all levels. Counting ends soon after `MOST_MEMBERS`."""
    count, pending = 0, [value]
    while pending and count <= MOST_MEMBERS:
        if isinstance(each := pending.pop(), List | Dict):
            count += each.length
            pending += each.elements
    return count


def has_partial_member(value: Known) -> bool:
    return isinstance(value, List | Dict) and any(
        is_partial(each) or has_partial_member(each) for each in value.elements
    )


def handles(builtin: Builtin, values: list[Known]) -> bool:
    """Whether the call only moves members around."""
    if builtin is BUILTINS["merge"]:
        return all(isinstance(each, Dict) for each in values)
    return builtin.function.__module__ == lists.__name__


def call(
    site: Site, builtin: Builtin, values: list[Known], keywords: list[str], picked: set[Hashable]
) -> Any:
    """`picked` is told the keys and positions that the call uses."""
    if builtin is BUILTINS["createList"]:  # which would take an unknown member for none
        return List(values)
    for parameter, at in builtin.bound(len(values), keywords):
        if at is None or parameter.name in _MEMBER_PARAMETERS:
            continue
        if builtin is BUILTINS["dict"] and at % 2:
            continue
        if is_partial(values[at]):
            raise Undecided
        if not isinstance(values[at], List | Dict):
            picked.add(repr(values[at]))
    return builtin.caller(site, len(values), keywords)(list(values))


def key_in(
    target: Known, subscript: Known | Bounds, picked: set[Hashable], may_be_new: bool = False
) -> int | str:
    is_unknown = not isinstance(subscript, Bounds) and is_partial(subscript)
    if target is None or (is_unknown and isinstance(target, List | Dict | Frame)):
        raise Undecided
    key = members.key_in(example(target), subscript, may_be_new)  # type: ignore[arg-type]
    picked.add(repr(key))
    return key


def read(target: Any, subscript: Known | Bounds, picked: set[Hashable]) -> Any:
    if isinstance(subscript, Bounds) and isinstance(target, List):
        picked.add(repr(subscript))
        return members.read(target, subscript)
    if isinstance(target, Frame) and isinstance(subscript, str):
        return members.read(target, subscript)
    key = key_in(target, subscript, picked)
    return target.member(key)


def with_member(target: Any, key: int | str, member: Known) -> Known:
    changed: List | Dict = target.copy()
    put: Callable[[Any, Known], None] = changed.put
    put(key, member)
    return changed
