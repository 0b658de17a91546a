"""Matches the arguments of a call to parameters, for builtins and user functions alike."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from daphne_py.diagnostics import DaphneError, counted, spelling_hint


class Signature(NamedTuple):
    function: str
    text: str  # as help and hints show it
    names: tuple[str, ...]
    required: frozenset[str]
    positional: int  # how many of the parameters can be given without their name
    variadic: bool = False
    aliases: Mapping[str, str] = MappingProxyType({})
    # For a number of positional arguments, the parameters they go to if not the first ones.
    short_forms: Mapping[int, tuple[str, ...]] = MappingProxyType({})

    def bind(self, count: int, keywords: Sequence[str]) -> list[int | None]:
        """For each parameter, the position of its argument; then any variadic positions.

        `keywords` are the names of the last of the `count` arguments.
        """
        unnamed = count - len(keywords)
        if unnamed > self.positional and not self.variadic:
            raise self._wrong_count(count)
        order = self.short_forms.get(count, self.names) if not keywords else self.names
        given = dict(zip(order[: self.positional], range(unnamed), strict=False))
        for position, keyword in enumerate(keywords, unnamed):
            name = self.aliases.get(keyword, keyword)
            if name not in self.names:
                hint = spelling_hint(keyword, self.names)
                raise self._error(f"has no parameter `{keyword}`", hint)
            if name in given:
                raise self._error(f"is given `{name}` twice")
            given[name] = position
        if missing := [name for name in self.names if name in self.required and name not in given]:
            raise (
                self._error(f"is missing `{missing[0]}`") if keywords else self._wrong_count(count)
            )
        return [*map(given.get, self.names), *range(self.positional, unnamed)]

    def _wrong_count(self, count: int) -> DaphneError:
        least = len(self.required)
        if self.variadic:
            expected = f"at least {counted(least, 'argument')}"
        elif least < self.positional:
            expected = f"{least} to {counted(self.positional, 'argument')}"
        else:
            expected = counted(least, "argument")
        return self._error(f"takes {expected}, not {count}")

    def _error(self, complaint: str, hint: str | None = None) -> DaphneError:
        return DaphneError(
            "arguments", f"`{self.function}` {complaint}", hint=hint or f"it is {self.text}"
        )
