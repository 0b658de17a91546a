"""Matrices."""

from typing import TYPE_CHECKING, final

from numpy import ndarray

from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Array
from daphne_py.values.dims import Dims, dims_of, dims_text
from daphne_py.values.storage.base import Shape, Storage, require_room
from daphne_py.values.storage.dense import Dense, is_unshared
from daphne_py.values.storage.sparse import Csr
from daphne_py.values.types import ValueType

if TYPE_CHECKING:
    from daphne_kernels.sparse.array import Sparse

__all__ = ["Matrix", "Shape", "is_unshared", "require_room"]
_allocate = object.__new__


@final
class Matrix:
    """A shape, a value type and a storage. Its cells change only while it is unshared."""

    __slots__ = ("shape", "storage", "type")
    storage: Storage
    shape: Shape

    def __init__(
        self, cells: Array | Storage, value_type: ValueType, shape: Shape | None = None
    ) -> None:
        """`shape` is that of the cells, and is given for its dims."""
        self.type = value_type
        if type(cells) is ndarray:
            # `Dense(cells)` without the call, which would slow small matrices by a tenth.
            self.storage = dense = _allocate(Dense)
            dense.array, dense.twin = cells, None
            self.shape = dense.shape = shape or cells.shape
        else:
            self.storage = cells if isinstance(cells, Storage) else Dense(cells)
            self.shape = shape or cells.shape

    def with_cells(self, cells: Array) -> "Matrix":
        """Another of this shape and type, in half the constructor's time."""
        other, dense = _allocate(Matrix), _allocate(Dense)
        other.type, other.storage = self.type, dense
        dense.array, dense.twin = cells, None
        other.shape = dense.shape = self.shape
        return other

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def cols(self) -> int:
        return self.shape[1]

    @property
    def dims(self) -> Dims:
        return dims_of(self.shape)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_sparse(self) -> bool:
        return type(self.storage) is Csr

    def to_host(self) -> Array:
        """The cells as a NumPy array, which may take a transfer, a gather or a dense copy."""
        return self.storage.to_host()

    def flat(self) -> Array:
        """`to_host()` in one dimension, for a frame's column, which is on the host already."""
        return self.storage.to_host().reshape(-1)

    def on_host(self, value_type: ValueType | None = None) -> "Matrix":
        """As frames and files hold it, perhaps in another type. Scripts cast with `Site.cast`."""
        if value_type is None or value_type is self.type:
            return self if self.storage.suits_frames else Matrix(self.to_host(), self.type)
        require_room(self.shape, value_type)
        return Matrix(convert(self.to_host(), value_type.dtype), value_type)

    def csr(self) -> "Sparse | None":
        """The entries, if that is how the matrix is held."""
        return self.storage.merged() if type(self.storage) is Csr else None

    def copy(self) -> "Matrix":
        return Matrix(self.storage.copy(), self.type, self.shape)

    def densified(self) -> "Matrix":
        """A writable dense copy if it is sparse, and else the matrix itself."""
        if type(self.storage) is not Csr:
            return self
        return Matrix(self.storage.dense_copy(), self.type, self.shape)

    def __str__(self) -> str:
        """A vector is named as the column that it is to every operator."""
        return dims_text(self.dims if len(self.dims) > 2 else self.shape)
