"""What has been derived from a matrix of weights, kept for as long as that stays the same."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

# By key, the arrays that a result came from, and the result. Holding those arrays makes them
# shared, so a write to one of them goes to a copy.
Keeper: TypeAlias = dict[Hashable, tuple[Sequence[Any], Any]]

_MOST_KEPT = 8


def recall(keeper: Keeper, key: Hashable, sources: Sequence[Any]) -> Any:
    """None unless it was derived from these very arrays."""
    kept = keeper.get(key)
    if kept is None or any(a is not b for a, b in zip(kept[0], sources, strict=True)):
        return None
    return kept[1]


def keep(keeper: Keeper, key: Hashable, sources: Sequence[Any], result: Any) -> Any:
    keeper[key] = sources, result
    if len(keeper) > _MOST_KEPT:
        del keeper[next(iter(keeper))]
    return result
