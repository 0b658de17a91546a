"""Works out what is known of each expression, and notes what must go wrong in it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from daphne_kernels.registry import Operation
from daphne_py.analysis import operations
from daphne_py.analysis.sketches import Known, SketchContext, SomeScalar, is_sketch
from daphne_py.analysis.widening import widening
from daphne_py.builtins import indexing, members
from daphne_py.builtins.casts import cast
from daphne_py.builtins.frames import labelled_frame
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.resolve.operators import operator_of
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix
from daphne_py.values.storage.base import Undecided

Variables: TypeAlias = dict[str, Known]

MAX_STEPS = 1_000_000
_LONGEST_STRING = 10_000


class OutOfSteps(Exception):
    """Loops and calls multiply the work; what has been found so far still holds."""


class Inference:
    def __init__(
        self, bindings: Bindings, call_user: Callable[[nodes.Call, list[Known]], Any]
    ) -> None:
        self.bindings = bindings
        self.call_user = call_user
        self.found: dict[tuple[object, ...], DaphneError] = {}
        self.certain = True  # whether every run that gets this far runs the code at hand
        self.dead = False  # whether constants show that it never runs
        self.chosen = False  # whether it is in a branch of an `if` that constants choose
        self.calls: list[tuple[str, Span]] = []
        self.steps = 0
        self._context = SketchContext(self.report)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise OutOfSteps

    def report(self, error: DaphneError) -> None:
        # Free memory is the running machine's business. And a guard such as `if (n > 0)` is
        # there to keep bad values from its branch.
        if error.code == "too-large" or (self.dead and error.code not in operations.OUTLINE_ERRORS):
            return
        # A `stop` is a finding only as a guard that constants set off, like a layer's size check.
        if error.code == "stop" and not self.chosen:
            return
        if not self.certain:
            error.severity = "warning"
        error.calls = self.calls[::-1]
        # Each call into another file is a mistake of its own, though they fail on one line there.
        source = error.span and error.span.source
        key = error.span, error.code, *(at for _, at in self.calls if at.source is not source)
        earlier = self.found.get(key)
        if earlier is None or (earlier.severity, error.severity) == ("warning", "error"):
            self.found[key] = error

    def attempt(self, span: Span, work: Callable[[], Any]) -> Any:
        """What `work` gives, or None if that is not known or it fails."""
        try:
            return work()
        except Undecided:
            return None
        except FAILURES as failure:
            self.report(located(failure, span))
            return None

    def value(self, node: nodes.Expression, variables: Variables) -> Known:
        result = self.results(node, variables)
        return None if type(result) is tuple else result

    def results(self, node: nodes.Expression, variables: Variables) -> Any:
        """A call with several results gives a tuple."""
        self.spend(1)
        match node:
            case nodes.Name():
                return None if node in self.bindings.function_names else variables.get(node.name)
            case nodes.Literal() | nodes.ScriptArgument():
                return self.bindings.constants.get(node)
        known = {operand: self.value(operand, variables) for operand in nodes.operands(node)}
        if isinstance(node, nodes.Call) and node in self.bindings.callees:
            holds_data = variables.get(node.name) is not None
            if not (holds_data and node in self.bindings.overridable):
                return None
        if isinstance(node, nodes.Index):
            self.watch_comparisons(node, known)
        result = self.attempt(node.span, lambda: self._apply(node, known))
        is_user_call = isinstance(node, nodes.Call) and node not in self.bindings.builtins
        if not is_user_call and (found := widening(node, known, result)):
            self.report(found)
        return None if isinstance(result, str) and len(result) > _LONGEST_STRING else result

    def watch_comparisons(
        self, node: nodes.Index | nodes.Filter, known: dict[nodes.Expression, Known]
    ) -> None:
        for axis, each in enumerate(nodes.positions(node)):
            if each in self.bindings.comparisons:
                indexing.warn_of_comparison(self.site(node), known[node.target], axis, known[each])

    def site(self, node: Any, operation: Operation | None = None) -> Site:
        return Site(self._context, node.span, operation)

    def _apply(self, node: nodes.Expression, known: dict[nodes.Expression, Known]) -> Any:
        values = list(known.values())
        match node:
            case nodes.Binary() | nodes.Unary():
                operation, apply = operator_of(node)
                site = self.site(node, operation)
                return operations.on_outlines(lambda *known: apply(site, [*known]), *values)
            case nodes.Cast():
                (operand,) = values
                if node.target.data_type == "scalar" and is_sketch(operand) and operand.size == 1:
                    operand = SomeScalar(operand.type)
                return operations.on_outlines(
                    lambda x: cast(self.site(node), x, node.target), operand
                )
            case nodes.Conditional():
                return operations.conditional(self.site(node), *values)
            case nodes.MatrixLiteral():
                dimensions = [_exactly(size, known) for size in (node.rows, node.columns)]
                return operations.literal(
                    self.site(node), values[: len(node.elements)], *dimensions
                )
            case nodes.FrameLiteral():
                parts, count = [_exactly(part, known) for part in known], len(node.labels)
                return labelled_frame(parts[:count], parts[count:])
            case nodes.Index() | nodes.Filter():
                return operations.read(self.site(node), values[0], *subscripts(node, known))
            case nodes.Member() if isinstance(values[0], Matrix | Frame):
                return members.read(values[0], 0)  # which fails, whatever the subscript
            case nodes.Call():
                if builtin := self.bindings.builtins.get(node):
                    keywords = [keyword.name for keyword in node.keywords]
                    site = self.site(node, builtin.operation)
                    return operations.call(site, builtin, values, keywords)
                return self.call_user(node, values)
        raise Undecided


def _exactly(node: nodes.Expression | None, known: dict[nodes.Expression, Known]) -> Any:
    """The value of an expression that may be left out, where no outline will do."""
    if node is None:
        return None
    if known[node] is None or isinstance(known[node], SomeScalar):
        raise Undecided
    return known[node]


def subscripts(
    node: nodes.Index | nodes.Filter, known: dict[nodes.Expression, Known]
) -> list[indexing.Subscript]:
    target = known[node.target]
    shape = target.shape if isinstance(target, Matrix | Frame) else (1, 1)
    picked: list[indexing.Subscript] = []
    for written, count in zip((node.rows, node.columns), shape, strict=True):
        if written is None:
            picked.append(None)
        elif isinstance(written, nodes.Range):
            picked.append(indexing.Bounds(*(_exactly(bound, known) for bound in written)))
        elif isinstance(node, nodes.Filter):
            picked.append(indexing.Bits(_exactly(written, known)))
        elif isinstance(target, Frame) and picked:  # the columns picked decide the labels
            picked.append(_exactly(written, known))
        else:
            picked.append(operations.subscript(known[written], count))
    return picked
