"""`L[i]`, `L[a:b]`, `P[key]` and `F[label]`: members of lists, dicts and frames."""

from collections.abc import Callable
from typing import Any

from daphne_py.builtins.calling.kinds import to_text
from daphne_py.builtins.indexing import Bounds
from daphne_py.diagnostics import DaphneError, counted, nearest
from daphne_py.values.casts import to_integer, wrong_type
from daphne_py.values.containers import Dict, List, writable
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.value import Value

_KEYS_SHOWN = 8


def out_of_range(what: str, within: List) -> DaphneError:
    message = f"{what} is out of range: the list has {counted(within.length, 'element')}"
    return DaphneError("index", message, hint="positions count from 0, and `append` adds one")


def existing_key(within: Dict, key: Value) -> str:
    text = to_text(key, "a dict's key")
    if text in (entries := within.entries):
        return text
    if near := nearest(text, entries, 3):
        hint = f"did you mean {' or '.join(f'`{each}`' for each in near)}?"
    else:
        shown = ", ".join(list(entries)[:_KEYS_SHOWN]) + ", ..." * (len(entries) > _KEYS_SHOWN)
        hint = f"the keys are: {shown}" if entries else "the dict is empty"
    raise DaphneError("key", f"the dict has no key `{text[:200]}`", hint=hint)


def _position(within: List, subscript: Value) -> int:
    position = to_integer(subscript, "a position in a list")
    if not -within.length <= position < within.length:
        raise out_of_range(f"position {position}", within)
    return position % within.length


def _part(whole: List, bounds: Bounds) -> List:
    count = whole.length
    first = 0 if bounds.start is None else to_integer(bounds.start, "the start of a range")
    last = count if bounds.stop is None else to_integer(bounds.stop, "the end of a range")
    start = first + count if first < 0 else first
    stop = last + count if last < 0 or (last == 0 and first < 0) else last
    if not (0 <= start <= count and 0 <= stop <= count):
        raise out_of_range(f"the range {first}:{last}", whole)
    if stop < start:
        raise DaphneError("index", f"the range {first}:{last} ends before it starts")
    return whole.part(start, stop)


def key_in(target: Value, subscript: Value | Bounds, may_be_new: bool = False) -> int | str:
    """The position or the key of one member."""
    if isinstance(target, Matrix | Frame):
        message = "indexing a matrix or a frame needs rows and columns, separated by a comma"
        hint = "write `X[i, ]` for rows or `X[, j]` for columns"
        if isinstance(target, Frame):
            hint = 'write `F["label"]` for a column, `F[i, ]` for rows or `F[i, "label"]` for cells'
        raise DaphneError("index", message, hint=hint)
    if not isinstance(target, List | Dict):
        raise wrong_type("what is indexed", "a list or a dict", target)
    if isinstance(subscript, Bounds):
        what = "cannot be assigned to" if isinstance(target, List) else "does not index a dict"
        raise DaphneError("type-mismatch", f"a range {what}")
    if isinstance(target, List):
        return _position(target, subscript)
    return to_text(subscript, "a dict's key") if may_be_new else existing_key(target, subscript)


def visited(container: Value) -> list[Any]:
    """What `for (x in container)` goes over."""
    if not isinstance(container, List | Dict):
        hint = "a loop over numbers is written `for (i in first:last)`"
        raise wrong_type("what a loop goes over", "a list or a dict", container, hint)
    return list(container.entries) if isinstance(container, Dict) else container.elements


def read(target: Any, subscript: Value | Bounds) -> Any:
    if type(subscript) is Bounds and type(target) is List:
        return _part(target, subscript)
    if type(target) is Frame and isinstance(subscript, str):
        return Frame([subscript], [target.column(subscript)])
    key = key_in(target, subscript)
    return target.member(key)


def write(holder: list[Any], slot: int, subscript: Value | Bounds, value: Value) -> None:
    """Assign to a member of the container in `holder[slot]`, copying that first if it is shared."""
    key = key_in(holder[slot], subscript, may_be_new=True)
    writable(holder, slot).put(key, value)


def change(
    holder: list[Any], slot: int, subscript: Value | Bounds, edit: Callable[[list[Any]], None]
) -> None:
    """Has `edit` change a member in a list of its own, so that nothing else holds it meanwhile."""
    key = key_in(holder[slot], subscript)
    writable(holder, slot).edit(key, edit)
