"""Sizes and types"""

from daphne_kernels.reference import aggregate
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.casts import cast
from daphne_py.builtins.operators import cell_type
from daphne_py.builtins.site import Site
from daphne_py.syntax.nodes import TypeSpec
from daphne_py.values.columns import as_column
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.printing import type_text
from daphne_py.values.types import F64, Scalar, Size
from daphne_py.values.value import Value


@builtin("nrow")
def nrow(site: Site, arg: Matrix | Frame) -> Size:
    """The number of rows."""
    return Size(arg.rows)


@builtin("ncol")
def ncol(site: Site, arg: Matrix | Frame) -> Size:
    """The number of columns."""
    return Size(arg.cols)


@builtin("ncell")
def ncell(site: Site, arg: Matrix | Frame) -> Size:
    """The number of cells."""
    return Size(arg.rows * arg.cols)


@builtin("sparsity", aggregate.share_non_zero)
def sparsity(site: Site, arg: Numbers) -> Scalar:
    """The share of cells that are not zero."""
    return site.apply(aggregate.share_non_zero, (arg,), (None, F64))


@builtin("castLike")
def cast_like(site: Site, arg: Value, like: Value) -> Value:
    """`arg` in the value type of `like`, so that one function can serve f32 and f64."""
    return cast(site, arg, TypeSpec(None, cell_type(as_column(like), "`like` of castLike").name))


@builtin("typeOf")
def type_of(site: Site, arg: Value) -> str:
    """The type as a string, such as `double` or `DenseMatrix(2x3, float)`."""
    return type_text(arg)
