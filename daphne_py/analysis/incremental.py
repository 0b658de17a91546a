"""Spares an editor the analysis of the top-level statements that an edit has not affected.

A statement has the effect that it had before if its text, the text of the functions that it can
reach and all that is known of its variables are the same. One that had a finding, or whose effect
may depend on anything else, is followed again.
"""

import re
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from daphne_py.analysis.expressions import Variables
from daphne_py.analysis.flow import Flow
from daphne_py.analysis.observations import Observations
from daphne_py.analysis.sketches import Known, NamedFunction, fingerprint
from daphne_py.resolve.program import Bindings, UserFunction
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict, List, leaves

_WORD = re.compile(r"[A-Za-z_]\w*(?:\s*\.\s*\w+)*")
_REUSABLE = (nodes.Assignment, nodes.If, nodes.While, nodes.For, nodes.ForEach)


class _Effect(NamedTuple):
    """A position in it is the index of one of the statement's parts, and an offset into that."""

    variables: Variables
    seen: list[tuple[int, int, bool, Known]]
    called: list[tuple[str, int]]  # an import's file and offset, or "" and a part's index
    steps: int


Effects: TypeAlias = dict[Hashable, _Effect]


class _Part(NamedTuple):
    """A top-level statement, with the text up to the next."""

    start: int
    text: str
    words: tuple[str, ...]
    is_reusable: bool


class IncrementalFlow(Flow):
    def __init__(self, bindings: Bindings, observations: Observations, effects: Effects) -> None:
        """`effects` are those of an earlier version, and end up as those of this one."""
        super().__init__(bindings)
        self._observations, self._effects = observations, effects
        self._used: Effects = {}
        self._parts: dict[nodes.Statement, _Part] = {}
        self._functions: dict[tuple[str, int], UserFunction] = {}
        self._places: dict[UserFunction, tuple[str, int]] = {}
        for node, (function, _) in bindings.definitions.items():
            file = "" if node.span.source is observations.source else node.span.source.name
            self._functions[file, node.span.start] = function
            self._places[function] = file, node.span.start
        modules = [module for each in bindings.imports.values() for _, module in each]
        self._imports = tuple(
            (node.span.text, node.alias, *(prefix for prefix, _ in found))
            for node, found in bindings.imports.items()
        ) + tuple(each.statements[0].span.source.text for each in modules if each.statements)

    def script(self, statements: Sequence[nodes.Statement]) -> None:
        bindings, source = self.bindings, self._observations.source
        # What these mean depends on the statements before them.
        special = [*bindings.callees, *bindings.function_names, *bindings.comparisons]
        spans = [*filter(None, self.inference.blamed), *(node.span for node in special)]
        marks = sorted(span.start for span in spans if span.source is source)
        ends = [*(node.span.start for node in statements[1:]), len(source.text)]
        for node, end in zip(statements, ends, strict=False):
            start, text = node.span.start, source.text[node.span.start : end]
            words = tuple(dict.fromkeys("".join(word.split()) for word in _WORD.findall(text)))
            is_plain = bisect_left(marks, start) == bisect_left(marks, end)
            self._parts[node] = _Part(start, text, words, is_plain)
        super().script(statements)
        self._effects.clear()
        self._effects.update(self._used)

    def statement(self, node: nodes.Statement, variables: Variables) -> Variables | None:
        inference = self.inference
        parts = self._reached(node) if node in self._parts and isinstance(node, _REUSABLE) else []
        given = {w: variables[w] for w in parts[0].words if w in variables} if parts else {}
        if not parts or not inference.certain or any(map(_has_function, given.values())):
            return super().statement(node, variables)
        key = (self._imports, *(p.text for p in parts), *given, *map(fingerprint, given.values()))
        if (effect := self._effects.get(key)) is None:
            return self._record(node, variables, parts, key)
        self._used[key] = effect
        inference.spend(effect.steps)
        for part, offset, is_dead, value in effect.seen:
            self._observations.note(parts[part].start + offset, is_dead, value)
        for file, at in effect.called:
            self.calls.called.add(self._functions[file, at if file else parts[at].start])
        for name in given.keys() - effect.variables.keys():
            del variables[name]
        variables.update(effect.variables)
        return variables

    def _reached(self, node: nodes.Statement) -> list[_Part]:
        """The statement, and the script's functions that it names. Empty if it is not reusable."""
        parts = [self._parts[node]]
        for part in parts:  # which grows meanwhile
            for word in part.words:
                for function in self.calls.functions.get(word, ()) if "." not in word else ():
                    if (own := self._parts.get(function.node)) is None:
                        return []
                    parts += [] if own in parts else [own]
        return parts if all(part.is_reusable for part in parts) else []

    def _record(
        self, node: nodes.Statement, variables: Variables, parts: list[_Part], key: Hashable
    ) -> Variables | None:
        inference, calls, observations = self.inference, self.calls, self._observations
        steps, before = inference.steps, (inference.reports, inference.files.uses)
        # What earlier statements have met already must be met again, to be part of this effect.
        calls.forget_results()
        self._seen_dead.clear()
        earlier, observations.seen = observations.seen, {}
        earlier_called, calls.called = calls.called, set()
        try:
            after = super().statement(node, variables)
        finally:
            seen, observations.seen = observations.seen, earlier
            called, calls.called = calls.called, earlier_called
            calls.called |= called
            for (offset, is_dead), value in seen.items():
                observations.note(offset, is_dead, value)
        if after is None or before != (inference.reports, inference.files.uses):
            return after
        left = {word: after[word] for word in parts[0].words if word in after}
        if inference.certain and not any(map(_has_function, [*left.values(), *seen.values()])):
            starts = [part.start for part in parts]
            located = [
                (at, offset - part.start, is_dead, value)
                for (offset, is_dead), value in seen.items()
                for at, part in enumerate(parts)
                if 0 <= offset - part.start < len(part.text)
            ]
            places = map(self._places.__getitem__, called)
            reached = [(file, at if file else starts.index(at)) for file, at in places]
            effect = _Effect(left, located, reached, inference.steps - steps)
            self._used[key] = self._effects[key] = effect
        return after


def _has_function(value: Known) -> bool:
    """A function belongs to one version's tree."""
    members = leaves(value) if isinstance(value, List | Dict) else [value]
    return any(isinstance(each, NamedFunction) for each in members)
