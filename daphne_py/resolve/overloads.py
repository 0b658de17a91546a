"""Which of the user functions of one name a call means."""

from collections.abc import Sequence
from typing import TypeAlias

from daphne_py.diagnostics import DaphneError, counted
from daphne_py.resolve.program import UserFunction
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.conformance import conversion_cost
from daphne_py.values.value import Value, describe

# For each parameter, the position of its argument and the type to cast that to, if any.
Steps: TypeAlias = list[tuple[int | None, TypeSpec | None]]


def fitting_overloads(
    overloads: Sequence[UserFunction], count: int, keywords: Sequence[str]
) -> list[UserFunction]:
    """Those that can take this many arguments with these names: at least one."""
    fitting, refusals = [], []
    for function in overloads:
        try:
            function.signature.bind(count, keywords)
            fitting.append(function)
        except DaphneError as refusal:
            refusals.append(refusal)
    if fitting:
        return fitting
    if len(overloads) == 1:
        raise refusals[0]
    raise DaphneError(
        "arguments",
        f"no overload of `{overloads[0].node.name}` takes these {counted(count, 'argument')}",
        hint="there are " + " and ".join(function.signature.text for function in overloads),
    )


def require_results(name: str, given: int, wanted: int | None) -> None:
    if wanted is not None and given != wanted:
        returns = "nothing" if given == 0 else counted(given, "value")
        needs = "one is" if wanted == 1 else f"{wanted} are"
        targets = ", ".join("abcdefgh"[:given])
        hint = f"write `{targets} = {name}(...);`" if 1 < given <= 8 else None
        raise DaphneError("results", f"`{name}` returns {returns}, but {needs} needed", hint=hint)


def not_callable(name: str, held: Value) -> DaphneError:
    return DaphneError("type-mismatch", f"`{name}` holds {describe(held)}, which is not a function")


def choose_overload(
    overloads: Sequence[UserFunction], values: Sequence[Value], keywords: Sequence[str]
) -> tuple[UserFunction, Steps]:
    """The first that matches exactly, or else the one with the mildest casts."""
    fitting = fitting_overloads(overloads, len(values), keywords)
    options = []
    for function in fitting:
        positions = function.signature.bind(len(values), keywords)
        specs = [parameter.type for parameter in function.node.parameters]
        costs = [
            0 if at is None else conversion_cost(values[at], spec)
            for at, spec in zip(positions, specs, strict=True)
        ]
        if None not in costs:
            steps = [
                (at, spec if cost or at is None else None)
                for at, spec, cost in zip(positions, specs, costs, strict=True)
            ]
            options.append((sum(filter(None, costs)), function, steps))
    if not options:
        raise DaphneError(
            "type-mismatch",
            f"`{fitting[0].node.name}` cannot take {' and '.join(map(describe, values))}",
            hint="it is " + " or ".join(function.signature.text for function in fitting),
        )
    return min(options, key=lambda option: option[0])[1:]
