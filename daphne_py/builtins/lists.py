"""Lists and dicts

A list holds any values, at positions from 0, and a dict holds them by strings. These builtins leave
their arguments as they are. [Indexing](language.md#lists-and-dicts) reads and assigns members, and
[`merge`](#merge) joins two dicts.
"""

from daphne_kernels.system import memory
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import to_text
from daphne_py.builtins.members import existing_key, out_of_range
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.casts import to_integer
from daphne_py.values.containers import Dict, List
from daphne_py.values.types import Size
from daphne_py.values.value import Value

_BYTES_PER_ELEMENT = 32  # a reference, in the list and in the copies that making it takes


def _require_position(list: List, idx: int) -> None:
    if not 0 <= idx < list.length:
        raise out_of_range(f"position {idx}", list)


@builtin("createList")
def create_list(site: Site, elem: Value | None = None, *more: Value) -> List:
    """A list of the given values."""
    return List(() if elem is None else (elem, *more))


@builtin("dict")
def create_dict(site: Site, *keys_and_values: Value) -> Dict:
    """A dict of the given keys, each followed by its value: `dict("W", W, "b", b)`."""
    if len(keys_and_values) % 2:
        message = "`dict` takes keys and values in turn, but the last key has no value"
        raise DaphneError("arguments", message, hint='write it as `dict("W", W, "b", b)`')
    entries: dict[str, Value] = {}
    for written, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if (key := to_text(written, "a dict's key")) in entries:
            raise DaphneError("key", f"the key `{key}` is given twice")
        entries[key] = value
    return Dict(entries)


@builtin("length")
def length(site: Site, list: List | Dict) -> Size:
    """The number of elements, or of keys."""
    return Size(list.length)


@builtin("append")
def append(site: Site, list: List, elem: Value) -> List:
    """The list with `elem` at its end."""
    return list.extended([elem])


@builtin("extend")
def extend(site: Site, list: List, more: List) -> List:
    """The list with the elements of `more` at its end."""
    memory.require((list.length + more.length) * _BYTES_PER_ELEMENT, "the longer list")
    return list.extended(more.elements)


@builtin("remove", gives_members=True)
def remove(site: Site, list: List | Dict, idx: Value) -> tuple[List | Dict, Value]:
    """The list without the element at `idx`, or the dict without that key; and what was there."""
    if isinstance(list, Dict):
        entries = dict(list.entries)
        removed = entries.pop(existing_key(list, idx))
        return Dict(entries), removed
    _require_position(list, position := to_integer(idx, "`idx` of remove"))
    return list.without(position), list.member(position)


@builtin("keys")
def keys(site: Site, dict: Dict) -> List:
    """The keys as a list, in the order in which they were first set."""
    return List(dict.entries)


@builtin("values")
def values(site: Site, dict: Dict) -> List:
    """The values as a list, in the order of their keys."""
    return List(dict.elements)


@builtin("has")
def has(site: Site, dict: Dict, key: str) -> bool:
    """Whether the dict has the key."""
    return key in dict.entries


@builtin("get", gives_members=True)
def get(site: Site, dict: Dict, key: str, default: Value) -> Value:
    """The value of `key`, or `default` if the dict lacks it."""
    value: Value = dict.entries.get(key, default)
    return value


@builtin("getElementInList", gives_members=True)
def get_element_in_list(site: Site, list: List, idx: int) -> Value:
    """The element at `idx`."""
    _require_position(list, idx)
    element: Value = list.member(idx)
    return element


@builtin("replaceElementInList", gives_members=True)
def replace_element_in_list(site: Site, list: List, idx: int, elem: Value) -> tuple[List, Value]:
    """The list with `elem` at `idx`, and the element that was there."""
    _require_position(list, idx)
    changed = list.copy()
    changed.put(idx, elem)
    return changed, list.member(idx)
