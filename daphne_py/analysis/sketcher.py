"""The executor under which builtins give outlines."""

from collections.abc import Callable, Sequence
from typing import Any

from daphne_kernels.reference import construct, reorganize
from daphne_kernels.reference.convert import convert
from daphne_kernels.registry import Operation
from daphne_py.analysis.sketches import MOST_CELLS, SomeScalar, is_sketch
from daphne_py.builtins.site import Context, Executor, Site
from daphne_py.diagnostics import DaphneError
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import ANY_ROWS, Outline, Spec, Undecided
from daphne_py.values.types import STR


class Sketcher(Executor):
    """Gives the outlines of results. It computes only scalars, literals and small constants."""

    computes = False
    is_dry_run = True

    def apply(
        self, site: Site, operation: Operation, operands: Sequence[Any], specs: Sequence[Spec]
    ) -> Any:
        if any(shape and shape[0] == ANY_ROWS for shape, _ in specs):
            raise Undecided
        if _is_computed(operation, operands, specs[0]):
            return super().apply(site, operation, operands, specs)
        results = [
            Matrix(Outline(shape), kind) if shape else SomeScalar(kind) for shape, kind in specs
        ]
        return results[0] if len(specs) == 1 else tuple(results)

    def watch_integer_power(self, site: Site, base: Any, exponent: Any) -> None:
        if not is_sketch(exponent):
            super().watch_integer_power(site, base, exponent)


def _is_computed(operation: Operation, operands: Sequence[Any], spec: Spec) -> bool:
    (shape, value_type), matrices = spec, [each for each in operands if type(each) is Matrix]
    if operation in (construct.literal, reorganize.item) or not (shape or matrices):
        return True
    if any(map(is_sketch, matrices)):
        return False
    if operation is convert:
        return True
    cells = [each.size for each in matrices] + [shape[0] * shape[1] if shape else 1]
    if max(cells) > MOST_CELLS or STR in (value_type, *(each.type for each in matrices)):
        return False
    if not matrices:  # such integers may be sizes; what is drawn at random is never constant
        return value_type.is_integer and operation in (construct.fill, construct.sequence)
    traits = operation.traits
    rearranges = operation.reference.__module__ == reorganize.__name__
    is_count = traits.reduction and not value_type.is_float
    return bool(traits.cellwise or is_count or traits.view or rearranges)


class SketchContext(Context):
    def __init__(self, report: Callable[[DaphneError], None]) -> None:
        super().__init__()
        self.executor, self.computes, self._report = Sketcher(), False, report

    def warn(self, finding: DaphneError) -> None:
        self._report(finding)
