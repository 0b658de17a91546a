"""The error for a chain of `?:`, which DAPHNE groups to the left, and C to the right."""

from bisect import bisect_left
from itertools import accumulate

from daphne_py.diagnostics import DaphneError, Span
from daphne_py.syntax import nodes

_LONGEST_READING = 100


def ambiguous_chain(chained: list[nodes.Conditional], tokens: list[Span]) -> DaphneError:
    """`chained` has each `?:` whose condition is another without parentheses."""
    outer = {node.condition: node for node in chained}
    chain = [chained[0].condition]
    while chain[-1] in outer:
        chain.append(outer[chain[-1]])
    links = [node for node in chain if isinstance(node, nodes.Conditional)]
    operands = [part for node in links for part in (node.then, node.otherwise)]
    # The number of brackets that are open before each token.
    steps = ((token.text in "([{") - (token.text in ")]}") for token in tokens)
    depths = list(accumulate(steps, initial=0))

    def position(offset: int) -> int:
        return bisect_left(tokens, offset, key=lambda token: token.start)

    def written(operand: nodes.Expression) -> str:
        """With its brackets, which the tree forgets, and on one line."""
        spans = [node.span for node in nodes.walk([operand])]
        first = position(min(span.start for span in spans))
        end = position(max(span.end for span in spans))
        depth = depths[position(links[0].span.start)]
        while depths[first] > depth:
            first -= 1
        while depths[end] > depth or tokens[end].text in ("(", "["):
            end += 1
        text = tokens[first]._replace(end=tokens[end - 1].end).text
        return " ".join(line.strip() for line in text.split("\n"))

    parts = [written(part) for part in (links[0].condition, *operands)]
    if sum(len(part) + 4 for part in parts) > _LONGEST_READING:
        parts = list("abcde")
    return DaphneError(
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
