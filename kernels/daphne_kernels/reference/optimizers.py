"""One step of an optimizer, on any number of parameters at once.

A rule takes a square root, then a parameter, its gradient and its state, and then numbers. It gives
the new parameter and state. It is plain arithmetic, so it serves arrays, terms and generated code.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.registry import Array, operation


def _sgd(sqrt: Any, weights: Any, gradient: Any, rate: Any) -> tuple[Any, ...]:
    return (weights - gradient * rate,)


def _nesterov(sqrt: Any, weights: Any, gradient: Any, *rest: Any) -> tuple[Any, ...]:
    velocity, rate, momentum = rest
    velocity = velocity * momentum + gradient
    return weights - (velocity * momentum + gradient) * rate, velocity


def _adam(sqrt: Any, weights: Any, gradient: Any, *rest: Any) -> tuple[Any, ...]:
    mean, square, kept, beta1, rest1, beta2, rest2, square_share, eps, rate = rest
    mean = mean * beta1 + gradient * rest1
    square = square * beta2 + gradient * gradient * rest2
    return weights * kept - mean * rate / (sqrt(square / square_share) + eps), mean, square


RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "sgd": _sgd,
    "nesterov": _nesterov,
    "adam": _adam,
}


class Update(NamedTuple):
    rule: str
    results: int  # of each parameter
    numbers: tuple[float, ...]
    # For each result, whether it may overwrite the operand that it succeeds.
    overwrites: Sequence[bool]

    def operands(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        """Those of each parameter."""
        count = self.results + 1
        return [arrays[at : at + count] for at in range(0, len(arrays), count)]


@operation
def optimizer_step(update: Update, *arrays: Array) -> Any:
    """The arrays have one type. They are a parameter, its gradient and its state, then the next."""
    numbers, rule = np.array(update.numbers, arrays[0].dtype), RULES[update.rule]
    found = [new for old in update.operands(arrays) for new in rule(np.sqrt, *old, *numbers)]
    return found if len(found) > 1 else found[0]
