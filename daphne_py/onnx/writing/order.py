"""Which tensors the outputs need, and who uses each."""

from collections.abc import Iterable, Iterator
from typing import Any

from daphne_py.onnx.graph.sizes import Size
from daphne_py.onnx.graph.tensor import Tensor


def operands(x: Tensor) -> list[Tensor]:
    """With those whose sizes or cells it reads, once for each time."""
    return list(
        _within([x.args, list(x.options.values()), list(x.value.flat) if x.op == "sizes" else ()])
    )


def _within(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Size):
        for term in value.terms:
            for each, power in term:
                yield from _within([each.left, each.right] * power)
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _within(member)


def users_of(outputs: Iterable[Tensor]) -> dict[Tensor, list[Tensor | None]]:
    """Each tensor comes after its operands. None stands for the caller."""
    users: dict[Tensor, list[Tensor | None]] = {}
    pending: list[tuple[Tensor, Tensor | None]] = [(each, None) for each in outputs]
    while pending:
        x, user = pending.pop()
        if x not in users:
            pending += [(each, x) for each in operands(x)]
        users.setdefault(x, []).append(user)
    return {x: users[x] for x in sorted(users, key=lambda each: each.serial)}
