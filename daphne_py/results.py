"""What `run` gives back."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Results(Mapping[str, Any]):
    """A finished script's top-level variables. It pickles as a dict."""

    def __init__(self, names: list[str], take: Callable[[str], Any], untouched: set[str]) -> None:
        self._take = take
        # An input that the script left alone is copied only if someone asks for it.
        self._values = {name: None if name in untouched else take(name) for name in names}

    def __getitem__(self, name: str) -> Any:
        if self._values[name] is None:
            self._values[name] = self._take(name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
