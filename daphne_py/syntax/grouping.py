"""What the tree forgets: where parentheses stood, and the whole text of an expression."""

from bisect import bisect_left

from lark import Token

from daphne_py.diagnostics import DaphneError, Span
from daphne_py.syntax import nodes

_LONGEST_READING = 100


class Grouping:
    """The tokens read so far, each with the number of brackets around it, its own included."""

    def __init__(self) -> None:
        self._tokens: list[Token] = []
        self._depths: list[int] = []
        # Each `?:` whose condition is another without parentheses.
        self.chained: list[nodes.Conditional] = []

    def add(self, token: Token, depth: int) -> None:
        self._tokens.append(token)
        self._depths.append(depth)

    def _position(self, offset: int) -> int:
        return bisect_left(self._tokens, offset, key=lambda token: token.start_pos or 0)

    def _depth(self, span: Span) -> int:
        return self._depths[self._position(span.start)]

    def is_bare(self, operand: nodes.Expression, operator: Span) -> bool:
        """Whether no parentheses set an operand apart from the operator that takes it."""
        return self._depth(operand.span) == self._depth(operator)

    def _text(self, operand: nodes.Expression, operator: Span) -> str:
        """The operand as written, with its parentheses, on one line."""
        spans, depth = [node.span for node in nodes.walk([operand])], self._depth(operator)
        first = self._position(min(span.start for span in spans))
        end = self._position(max(span.end for span in spans))
        while self._depths[first] > depth + (self._tokens[first] in ("(", "[", "{")):
            first -= 1
        while end < len(self._tokens) and self._depths[end] > depth:
            end += 1
        written = slice(self._tokens[first].start_pos, self._tokens[end - 1].end_pos)
        return " ".join(line.strip() for line in operator.source.text[written].split("\n"))

    def refuse_chains(self) -> None:
        """DAPHNE groups a chain of `?:` to the left, and C to the right."""
        if not self.chained:
            return
        outer = {node.condition: node for node in self.chained}
        chain = [self.chained[0].condition]
        while chain[-1] in outer:
            chain.append(outer[chain[-1]])
        links = [node for node in chain if isinstance(node, nodes.Conditional)]
        operands = [part for node in links for part in (node.then, node.otherwise)]
        parts = [self._text(part, links[0].span) for part in (links[0].condition, *operands)]
        if sum(len(part) + 4 for part in parts) > _LONGEST_READING:
            parts = list("abcde")
        raise DaphneError(
            "syntax",
            "a chain of `?:` can be read in two ways, so it needs parentheses",
            links[1].span,
            hint=f"write `{_grouped_right(parts)}` to try the conditions in turn, "
            f"or `{_grouped_left(parts)}` for DAPHNE's reading",
        )


def _grouped_right(parts: list[str]) -> str:
    condition, then, *rest = parts
    return f"{condition} ? {then} : " + (f"({_grouped_right(rest)})" if rest[1:] else rest[0])


def _grouped_left(parts: list[str]) -> str:
    *rest, then, otherwise = parts
    return (f"({_grouped_left(rest)})" if rest[1:] else rest[0]) + f" ? {then} : {otherwise}"
