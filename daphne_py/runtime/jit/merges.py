"""Places where paths through the code merge, and what is known of the variables there.

A variable whose type depends on the path taken is unusable from there on. If it turns out to be
read, it is `polymorphic`: what follows is translated once for each of its types.
"""

from collections.abc import Iterator

from daphne_py.runtime.jit.assembler import Assembler
from daphne_py.runtime.jit.expressions import Variables
from daphne_py.runtime.jit.values import (
    Small,
)


def _merged(first: Variables, second: Variables) -> Variables:
    return {n: held if held == second[n] else None for n, held in first.items() if n in second}


class MergePoint:
    """A place that is reached only from code above it."""

    def __init__(self, asm: Assembler, visible: Variables | None = None) -> None:
        """Only the variables in `visible`, if that is given, live on here."""
        self.asm = asm
        self.visible = None if visible is None else set(visible)
        self.versions: list[tuple[int, Variables]] = []
        self._edges = 0

    def _matching(self, names: Variables) -> tuple[Variables, list[int]]:
        """The variables as they arrive, and the versions that agree on the polymorphic ones."""
        names = {n: held for n, held in names.items() if self.visible is None or n in self.visible}
        polymorphic = self.asm.feedback.polymorphic
        versions = enumerate(self.versions)
        return names, [
            i for i, (_, v) in versions if all(v.get(n) == names.get(n) for n in polymorphic)
        ]

    def label_for(self, names: Variables) -> int:
        names, matching = self._matching(names)
        if not matching:
            self.versions.append((self.asm.label(), names))
            return self.versions[-1][0]
        self._edges += 1
        if self._edges > 1:  # where only two paths meet, few variables differ
            self.asm.phi_operands += sum(
                len(v.operands) if type(v) is Small else 1 for v in names.values()
            )
        label, known = self.versions[matching[0]]
        self.versions[matching[0]] = label, _merged(known, names)
        return label

    def jump(self, names: Variables) -> None:
        self.asm.emit("jump", self.label_for(names))

    def __iter__(self) -> Iterator[Variables]:
        """Starts the code of each version in turn, also of those added meanwhile."""
        for label, names in self.versions:
            self.asm.place(label)
            yield dict(names)


class LoopHead(MergePoint):
    """Its code may be there already, so a path with other types gets a further version."""

    def label_for(self, names: Variables) -> int:
        names, matching = self._matching(names)
        for label, known in (self.versions[i] for i in matching):
            if _merged(known, names) == known:
                return label
        widened = _merged(self.versions[matching[-1]][1], names) if matching else names
        self.versions.append((self.asm.label(), widened))
        return self.versions[-1][0]
