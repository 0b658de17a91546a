"""Lists and dicts of any values. One changes only while nothing else can see it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any, final

from daphne_py.diagnostics import DaphneError
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.dense import is_only_holder
from daphne_py.values.types import ValueType

# A container can hold another many times over, so a few steps can make one that no walk finishes.
MAX_MEMBERS = 50_000_000


class _Members:
    """The Python list or dict behind a container, and the keys of members with borrowed cells."""

    __slots__ = ("items", "lent", "memo")

    def __init__(self, items: Any, lent: set[Any]) -> None:
        self.items = items
        self.lent = lent
        self.memo: Any = None

    def note(self, key: Any, value: Any) -> None:
        self.memo = None
        (self.lent.add if borrows(value) else self.lent.discard)(key)

    def edit(self, key: Any, change: Callable[[list[Any]], None]) -> None:
        """`change` gets the member in a list, and nothing else here holds it meanwhile."""
        holder, self.memo = [self.items[key]], None
        try:
            self.items[key] = None
            change(holder)
        finally:
            self.items[key] = holder[0]


class _Container:
    __slots__ = ("_members",)
    _members: _Members

    @property
    def memo(self) -> Any:
        """What replay has worked out about the members. Any change drops it."""
        return self._members.memo

    @memo.setter
    def memo(self, memo: Any) -> None:
        self._members.memo = memo


@final
class List(_Container):
    """The start of a Python list, whose rest belongs to lists that were made by appending."""

    __slots__ = ("_type", "length")

    def __init__(self, elements: Iterable[Any] = (), if_empty: ValueType | None = None) -> None:
        """DAPHNE prints a list's value type also once its last matrix has been removed."""
        items = list(elements)
        self._members = _Members(items, {at for at, each in enumerate(items) if borrows(each)})
        self.length = len(items)
        self._type = None if items else if_empty

    @property
    def elements(self) -> list[Any]:
        elements: list[Any] = self._members.items[: self.length]
        return elements

    @property
    def type(self) -> ValueType | None:
        """The value type, if the list holds only matrices of one."""
        first = self.member(0) if self._type is None and self.length else None
        if type(first) is Matrix and all(
            _is_matrix_of(self.member(at), first.type) for at in range(self.length)
        ):
            self._type = first.type
        return self._type

    def member(self, position: int) -> Any:
        return self._members.items[position]

    def part(self, start: int, stop: int) -> "List":
        return List(self._members.items[start:stop], None if start < stop else self.type)

    def lent_keys(self) -> Iterator[int]:
        return (at for at in self._members.lent if at < self.length)

    def copy(self) -> "List":
        return self.part(0, self.length)

    def without(self, position: int) -> "List":
        elements = self.elements
        del elements[position]
        return List(elements, None if elements else self.type)

    def extended(self, elements: list[Any]) -> "List":
        members = (self if len(self._members.items) == self.length else self.copy())._members
        longer = object.__new__(List)  # the constructor would take as long as all the rest
        longer._members, longer._type = members, self._type
        longer.length = self.length + len(elements)
        members.items += elements
        for position, element in enumerate(elements, self.length):
            longer._note(position, element)
        return longer

    def _note(self, position: int, element: Any) -> None:
        self._members.note(position, element)
        if not _is_matrix_of(element, self._type):
            self._type = None

    def edit(self, position: int, change: Callable[[list[Any]], None]) -> None:
        """Only for a list that `writable` gave."""
        try:
            self._members.edit(position, change)
        finally:
            self._note(position, self.member(position))

    def put(self, position: int, element: Any) -> None:
        """Only for a list that `writable` gave."""
        self._members.items[position] = element
        self._note(position, element)


@final
class Dict(_Container):
    """Values by strings, in the order in which the keys were first set."""

    __slots__ = ()

    def __init__(self, entries: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        items = dict(entries)
        self._members = _Members(items, {key for key, each in items.items() if borrows(each)})

    @property
    def entries(self) -> Mapping[str, Any]:
        return MappingProxyType(self._members.items)

    @property
    def elements(self) -> list[Any]:
        return list(self._members.items.values())

    @property
    def length(self) -> int:
        return len(self._members.items)

    def member(self, key: str) -> Any:
        return self._members.items[key]

    def lent_keys(self) -> Iterator[str]:
        return iter(self._members.lent)

    def copy(self) -> "Dict":
        other = Dict()
        other._members = _Members(dict(self._members.items), set(self._members.lent))
        return other

    def put(self, key: str, value: Any) -> None:
        """Only for a dict that `writable` gave."""
        self._members.items[key] = value
        self._members.note(key, value)

    def edit(self, key: str, change: Callable[[list[Any]], None]) -> None:
        """Only for a dict that `writable` gave."""
        try:
            self._members.edit(key, change)
        finally:
            self._members.note(key, self.member(key))


_CONTAINERS = List, Dict


def _is_matrix_of(value: Any, value_type: ValueType | None) -> bool:
    """Sizes and ui64 are the same cells, and print alike."""
    if type(value) is not Matrix or value_type is None:
        return False
    return value.type is value_type or value.type.dtype == value_type.dtype


def borrows(value: Any) -> bool:
    """Whether any of its cells still belong to an array of Python's. It walks no container."""
    if type(value) is Matrix:
        return value.storage.borrowed
    if type(value) is List or type(value) is Dict:
        return next(value.lent_keys(), None) is not None
    return type(value) is Frame and any(column.storage.borrowed for column in value.columns)


def is_writable(holder: list[Any], slot: int) -> bool:
    """Whether nothing but `holder[slot]` can see that container's members."""
    if not is_only_holder(holder, slot):
        return False
    container = holder[slot]
    members = [container._members]
    try:
        container._members = None
        return is_only_holder(members, 0)
    finally:
        container._members = members[0]


def writable(holder: list[Any], slot: int) -> Any:
    """The container in `holder[slot]`, where a copy replaces it first if it is shared."""
    if not is_writable(holder, slot):
        holder[slot] = holder[slot].copy()
    return holder[slot]


def _is_flat(container: List | Dict) -> bool:
    return set(map(type, container.elements)).isdisjoint(_CONTAINERS)


def leaves(value: Any) -> list[Any]:
    """All the members that are no containers, depth first. Any other value is its own leaf."""
    if isinstance(value, _CONTAINERS) and _is_flat(value):
        return value.elements
    _require_walkable(value)
    found, pending = [], [value]
    while pending:
        if isinstance(each := pending.pop(), List | Dict):
            pending += reversed(each.elements)
        else:
            found.append(each)
    return found


def with_leaves(value: Any, replacements: Iterable[Any]) -> Any:
    """A value of the same structure, with these in place of its `leaves`."""
    return rebuilt(value, replacements, _like)


def _like(container: List | Dict, members: list[Any]) -> List | Dict:
    if isinstance(container, Dict):
        return Dict(zip(container.entries, members, strict=True))
    return List(members, None if members else container.type)


def rebuilt(value: Any, replacements: Iterable[Any], build: Callable[[Any, list[Any]], Any]) -> Any:
    """As `with_leaves`, where `build` makes what stands for a container from its new members."""
    supply = iter(replacements)
    if isinstance(value, _CONTAINERS) and _is_flat(value):
        return build(value, list(islice(supply, value.length)))
    opened: list[tuple[Any, Iterator[Any], list[Any]]] = [(None, iter([value]), [])]
    while True:
        container, rest, members = opened[-1]
        for each in rest:
            if isinstance(each, List | Dict):
                opened.append((each, iter(each.elements), []))
                break
            members.append(next(supply))
        else:
            opened.pop()
            if not opened:
                return members[0]
            opened[-1][2].append(build(container, members))


def _require_walkable(value: Any) -> None:
    """Counts the members at all levels, and looks into a repeated container only once."""
    counts: dict[List | Dict, int] = {}
    pending = [value] if isinstance(value, List | Dict) else []
    while pending:
        if (container := pending.pop()) in counts:
            continue
        inner = [each for each in container.elements if isinstance(each, List | Dict)]
        if uncounted := [each for each in inner if each not in counts]:
            pending += [container, *uncounted]
            continue
        counts[container] = container.length + sum(counts[each] for each in inner)
        if counts[container] > MAX_MEMBERS:
            message = f"lists and dicts with more than {MAX_MEMBERS} members in all are too large"
            raise DaphneError("too-large", message)
