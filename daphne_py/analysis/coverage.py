"""How much of a script the analysis could follow."""

from collections.abc import Iterable
from dataclasses import dataclass

from daphne_py.analysis.examples import lacks_columns
from daphne_py.diagnostics import DaphneError, Source, Span, counted
from daphne_py.syntax import nodes


@dataclass(frozen=True)
class Report:
    """What `daphpy check` has to say of one script."""

    findings: list[DaphneError]
    followed: int = 0  # the operations whose result's size was known, apart from its rows
    operations: int = 0  # all that were met, in the script and in what it calls
    unknown_from: Span | None = None  # the first that was not followed
    is_cut_short: bool = False  # whether the analysis ran out of steps
    source: Source | None = None

    def __str__(self) -> str:
        text = f"followed {self.followed} of {counted(self.operations, 'operation')}"
        if span := self.unknown_from:
            file = "" if span.source is self.source else f" of {span.source.name}"
            written = " ".join(span.text.split())[:40]
            text += f"; sizes are unknown from line {span.line}{file}, `{written}`"
        return text + "; it stopped at its limit of steps" * self.is_cut_short


class Tally:
    """Each operation that has been met, in that order, and whether it was ever followed."""

    def __init__(self) -> None:
        self.met: dict[nodes.Expression, bool] = {}

    def note(self, node: nodes.Expression, result: object) -> None:
        if not self.met.get(node):
            results = result if type(result) is tuple else (result,)
            self.met[node] = not any(each is None or lacks_columns(each) for each in results)

    def note_unreached(self, statements: Iterable[nodes.Statement]) -> None:
        for statement in statements:
            body = statement.body if isinstance(statement, nodes.Function) else statement
            for node in nodes.walk([body]):
                if isinstance(node, nodes.Binary | nodes.Call | nodes.Index | nodes.Cast):
                    self.met.setdefault(node, False)

    def report(self, findings: list[DaphneError], source: Source, is_cut_short: bool) -> Report:
        lost = [node.span for node, is_followed in self.met.items() if not is_followed]
        first = lost[0] if lost and not is_cut_short else None
        count = len(self.met)
        return Report(findings, count - len(lost), count, first, is_cut_short, source)
