"""Matches the arguments of a call to parameters, for builtins and user functions alike."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from daphne_py.diagnostics import DaphneError, spelling_hint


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

    @property
    def counts(self) -> str:
        """How many arguments it takes without their names."""
        least = len(self.required)
        if self.variadic:
            return f"at least {least}"
        return f"{least} to {self.positional}" if least < self.positional else str(least)

    def _wrong_count(self, count: int) -> DaphneError:
        noun = "argument" if self.counts.split()[-1] == "1" else "arguments"
        return self._error(f"takes {self.counts} {noun}, not {count}")

    def _error(self, complaint: str, hint: str | None = None) -> DaphneError:
        return DaphneError(
            "arguments", f"`{self.function}` {complaint}", hint=hint or f"it is {self.text}"
        )


def unfitting(forms: Sequence[Signature], count: int, keywords: Sequence[str]) -> DaphneError:
    """The error for a call that fits none of a builtin's forms."""
    if not keywords:
        counts = " or ".join(form.counts for form in forms)
        message = f"`{forms[0].function}` takes {counts} arguments, not {count}"
        return DaphneError("arguments", message, hint="it is " + " or ".join(f.text for f in forms))
    unnamed = count - len(keywords)

    def misfits(form: Signature) -> int:
        missing = form.required - {*form.names[: min(unnamed, form.positional)], *keywords}
        return len(missing) + max(0, unnamed - form.positional) + len({*keywords} - {*form.names})

    try:
        min(forms, key=misfits).bind(count, keywords)
    except DaphneError as error:
        return error
    raise AssertionError("a form takes these arguments")
