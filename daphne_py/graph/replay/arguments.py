"""A call's arguments as a key, and as the matrices that a program is given."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from daphne_py.graph.replay.graph import Given
from daphne_py.values.containers import Dict, List
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided
from daphne_py.values.storage.dense import ArrayStorage, Dense
from daphne_py.values.types import OF_SCALAR, STR

_MOST_MEMBERS = 8192  # in one argument
_DEEPEST = 16
_MANY_MATRICES = 16


class _Token:
    """Stands for the key of a container, so that a call need not compare all its members."""


_TOKENS: WeakValueDictionary[Hashable, _Token] = WeakValueDictionary()


class Digest:
    """What replay knows of some values. A container keeps its own until it changes.

    The key has the values of the scalars in containers, but only the types of the others.
    """

    def __init__(self, values: Sequence[Any], depth: int = 0) -> None:
        self.matrices: list[Matrix] = []
        self.cells, self.members = 0, len(values)
        self.large: list[tuple[Digest, int]] = []  # containers, with their first matrix's position
        self.length = len(values)
        self.key: Hashable = tuple([self._key_of(each, depth) for each in values])

    @cached_property
    def bindings(self) -> WeakKeyDictionary[Any, Any]:
        """By program."""
        return WeakKeyDictionary()

    def _key_of(self, value: Any, depth: int) -> Hashable:
        kind = type(value)
        if kind is Matrix:
            storage = value.storage
            if not isinstance(storage, ArrayStorage) or value.type is STR:
                raise Undecided
            array = storage.array
            if type(storage) is Dense and not array.flags.aligned:
                raise Undecided
            self.matrices.append(value)
            self.cells += array.size
            return value.dims, value.type, array.strides, storage.borrowed
        if kind in OF_SCALAR:
            return OF_SCALAR[kind], scalar_key(value) if depth else None
        if kind is not Dict and kind is not List:
            raise Undecided
        inner = _of_container(value, depth)
        self.members += inner.members
        if depth and self.members > _MOST_MEMBERS:
            raise Undecided
        if len(inner.matrices) >= _MANY_MATRICES:
            self.large.append((inner, len(self.matrices)))
        self.matrices += inner.matrices
        self.cells += inner.cells
        return inner.key


def scalar_key(value: Any) -> str:
    """Its printed form, since 0.0 equals -0.0 and NaN equals nothing."""
    return value if type(value) is str else repr(value)


class WatchedVariables(list[Any]):
    """A call's variables, which tell afterwards which of them were read."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values)
        self.read: set[Any] = set()

    def __getitem__(self, slot: Any) -> Any:
        self.read.add(slot)
        return super().__getitem__(slot)


def _of_container(container: Dict | List, depth: int) -> Digest:
    digest: Digest | None = container.memo
    if digest is None or digest.length != container.length:
        if container.length > _MOST_MEMBERS or depth > _DEEPEST:
            raise Undecided
        digest = Digest(container.elements, depth + 1)
        names = tuple(container.entries) if isinstance(container, Dict) else container.type
        digest.key = _TOKENS.setdefault((names, digest.key), _Token())
        container.memo = digest
    return digest


def leaves_for(matrices: Sequence[Matrix], on_host: bool) -> list[Given]:
    leaves = []
    for number, matrix in enumerate(matrices):
        leaves.append(leaf := Given(number, matrix.shape, matrix.type))
        leaf.is_borrowed = matrix.storage.borrowed
        leaf.strides = matrix.to_host().strides if on_host else ()
    return leaves


def stand_in(value: Any, leaves: Iterator[Given]) -> Any:
    """The value with the next of the leaves in place of each matrix."""
    if type(value) is Matrix:
        return Matrix(next(leaves), value.type, value.shape)
    if type(value) is Dict:
        return Dict({key: stand_in(each, leaves) for key, each in value.entries.items()})
    if type(value) is List:
        return List([stand_in(each, leaves) for each in value.elements], value.type)
    return value
