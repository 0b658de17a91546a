"""What each mention of a variable held whenever the analysis came by. Editors show it."""

from daphne_py.analysis.sketches import Known, either
from daphne_py.syntax import nodes


class Observations:
    def __init__(self) -> None:
        self.is_abandoned = False  # another thread sets it to end the analysis
        self._live: dict[nodes.Name, Known] = {}
        self._dead: dict[nodes.Name, Known] = {}  # from code that constants skip

    def note(self, node: nodes.Name, value: Known, is_dead: bool) -> None:
        seen = self._dead if is_dead else self._live
        seen[node] = either(seen[node], value) if node in seen else value

    def value(self, node: nodes.Name) -> Known:
        return self._live[node] if node in self._live else self._dead.get(node)
