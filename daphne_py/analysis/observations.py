"""What each mention of a variable held whenever the analysis came by. Editors show it."""

from daphne_py.analysis.sketches import Known, either
from daphne_py.diagnostics import Source
from daphne_py.syntax import nodes


class Observations:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.is_abandoned = False  # another thread sets it to end the analysis
        # By the offset of the mention, and by whether constants skip its code.
        self.seen: dict[tuple[int, bool], Known] = {}

    def note(self, offset: int, is_dead: bool, value: Known) -> None:
        key, seen = (offset, is_dead), self.seen
        seen[key] = either(seen[key], value) if key in seen else value

    def value(self, node: nodes.Name) -> Known:
        return self.seen.get((node.span.start, False), self.seen.get((node.span.start, True)))
