"""Works out what is known of each expression, and notes what must go wrong in it."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Protocol, TypeAlias

from daphne_kernels.registry import Operation
from daphne_py.analysis import containers, operations, regions
from daphne_py.analysis.coverage import Tally
from daphne_py.analysis.examples import OUTLINE_ERRORS, on_outlines
from daphne_py.analysis.headers import Files
from daphne_py.analysis.observations import Observations
from daphne_py.analysis.regions import Operands
from daphne_py.analysis.sketcher import SketchContext
from daphne_py.analysis.sketches import Known, SomeScalar, blurred, is_partial, is_scalar
from daphne_py.analysis.widening import widening
from daphne_py.builtins import indexing
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.data.frames import labelled_frame
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.resolve.operators import operator_of
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict, List
from daphne_py.values.frame import Frame
from daphne_py.values.function import Function
from daphne_py.values.storage.base import Undecided

Variables: TypeAlias = dict[str, Known]

MAX_STEPS = 1_000_000
_LONGEST_STRING = 10_000


class OutOfSteps(Exception):
    """Loops and calls multiply the work; what has been found so far still holds."""


class Calls(Protocol):
    """What follows a call into the function's statements."""

    def named(self, name: str, builtin: Builtin | None) -> Known: ...

    def call(self, span: Span, callee: Known, values: list[Known], keywords: list[str]) -> Any: ...


class Inference:
    def __init__(self, bindings: Bindings, follower: Calls) -> None:
        self.bindings = bindings
        self.follower = follower
        self.found: dict[tuple[object, ...], DaphneError] = {}
        self.blamed: set[Span | None] = set()  # what the resolver has refused
        self.reports = 0  # how many findings have come, repeated ones too
        self.certain = True  # whether every run that gets this far runs the code at hand
        self.dead = False  # whether constants show that it never runs
        self.chosen = False  # whether it is in a branch of an `if` that constants choose
        # Whether an overload could not be chosen in this function. Its branches may then test
        # what kind of value they have, and each be meant for one kind.
        self.kinds_in_doubt = False
        self.calls: list[tuple[str, Span]] = []
        self.picked: set[Hashable] = set()  # the keys and list positions used of late
        self.files = Files(bindings)
        self.tally = Tally()
        self.is_tallied = True
        self.steps = 0
        self.observations: Observations | None = None
        self._context = SketchContext(self.report)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS or (self.observations and self.observations.is_abandoned):
            raise OutOfSteps

    def observe(self, node: nodes.Name, value: Known) -> None:
        if self.observations and node.span.source is self.observations.source:
            self.observations.note(node.span.start, self.dead, value)

    def report(self, error: DaphneError) -> None:
        # Free memory is the running machine's business. And a guard such as `if (n > 0)` is
        # there to keep bad values from its branch.
        if error.code == "too-large" or (self.dead and error.code not in OUTLINE_ERRORS):
            return
        # A `stop` is a finding only as a guard that constants set off, like a layer's size check.
        if error.code == "stop" and not self.chosen:
            return
        if self.kinds_in_doubt and not self.certain and error.code in ("type-mismatch", "index"):
            return
        self.reports += 1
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
        bindings = self.bindings
        match node:
            case nodes.Name() if node in bindings.function_names:
                return self._function(node, bindings.function_names[node], variables)
            case nodes.Name():
                value = None if node.span in self.blamed else variables.get(node.name)
                self.observe(node, value)
                return value
            case nodes.Literal():
                return bindings.constants.get(node)
            case nodes.ScriptArgument():
                return bindings.constants.get(node, SomeScalar())
        known = self._operands(node, variables)
        if isinstance(node, nodes.Index):
            self._watch_comparisons(node, known)
        result = self.attempt(node.span, lambda: self._apply(node, known, variables))
        builtin = bindings.builtins.get(node) if isinstance(node, nodes.Call) else None
        if builtin or not isinstance(node, nodes.Call):
            if found := widening(node, known, result):
                self.report(found)
            if self.is_tallied and not self.dead and not (builtin and builtin.result_count == 0):
                self.tally.note(node, result)
        return self._bounded(result)

    def _operands(self, node: nodes.Expression, variables: Variables) -> Operands:
        return {operand: self.value(operand, variables) for operand in nodes.operands(node)}

    def _bounded(self, value: Any) -> Any:
        """What doubles in each pass of a loop is not followed for long."""
        if type(value) is tuple:
            return tuple(map(self._bounded, value))
        if isinstance(value, List | Dict):
            self.spend((members := containers.weight(value)) // 20)
            return None if members > containers.MOST_MEMBERS else value
        return None if isinstance(value, str) and len(value) > _LONGEST_STRING else value

    def _function(
        self, node: nodes.Name | nodes.Call, builtin: Builtin | None, variables: Variables
    ) -> Known:
        """What a name stands for where a function is wanted. A variable may hide the function."""
        is_overridable = node in self.bindings.overridable
        if is_overridable or node in self.bindings.callees:
            held = variables.get(node.name)
            if held is None or isinstance(held, Function) or not is_overridable:
                return held
        return self.follower.named(node.name, builtin)

    def _watch_comparisons(self, node: regions.Region, known: Operands) -> None:
        for axis, each in enumerate(nodes.positions(node)):
            if each in self.bindings.comparisons:
                target, cells = (
                    None
                    if is_partial(known[part]) and not isinstance(known[part], SomeScalar)
                    else known[part]
                    for part in (node.target, each)
                )
                indexing.warn_of_comparison(self.site(node.span), target, axis, cells)

    def site(self, span: Span, operation: Operation | None = None) -> Site:
        return Site(self._context, span, operation)

    def _apply(self, node: nodes.Expression, known: Operands, variables: Variables) -> Any:
        values, site = list(known.values()), self.site(node.span)
        match node:
            case nodes.Binary() | nodes.Unary():
                site.operation, apply = operator_of(node)
                try:
                    return on_outlines(lambda *known: apply(site, [*known]), *values)
                except Undecided:
                    return operations.product(*values) if node.operator == "@" else None
            case nodes.Cast():
                return operations.cast(site, values[0], node.target)
            case nodes.Conditional():
                return operations.conditional(site, *values)
            case nodes.MatrixLiteral():
                dimensions = [_exactly(size, known) for size in (node.rows, node.columns)]
                return operations.literal(site, values[: len(node.elements)], *dimensions)
            case nodes.FrameLiteral():
                parts, count = [_exactly(part, known) for part in known], len(node.labels)
                return labelled_frame(parts[:count], parts[count:])
            case nodes.Index() | nodes.Filter():
                return regions.read(site, node, known, variables)
            case nodes.Member():
                return containers.read(values[0], _key(node, known), self.picked)
            case nodes.Call():
                builtin = self.bindings.builtins.get(node)
                callee = values.pop(0) if node.member else self._function(node, builtin, variables)
                keywords = [keyword.name for keyword in node.keywords]
                return self.follower.call(node.span, callee, values, keywords)
        raise Undecided

    def call_builtin(
        self, span: Span, builtin: Builtin, values: list[Known], keywords: list[str]
    ) -> Any:
        site = self.site(span, builtin.operation)
        try:
            if containers.handles(builtin, values):
                operations.check_kinds(builtin, values, keywords)
                return containers.call(site, builtin, values, keywords, self.picked)
            if not builtin.pure and (read := self.files.call(builtin, values, keywords)):
                return read
            if not builtin.pure or any(map(is_partial, values)):
                operations.check_kinds(builtin, values, keywords)
            return operations.call(site, builtin, values, keywords)
        except Undecided:
            return operations.promised(builtin)

    def assigned(
        self, part: regions.Region | nodes.Member, value: Known, variables: Variables
    ) -> Known:
        """The variable, once `value` has been assigned to a part of it."""
        known = self._operands(part, variables)
        target = known[part.target]
        changed: Known
        if isinstance(target, Frame):
            write = partial(regions.write_frame, self.site(part.span), part, known, variables)
            changed = self.attempt(part.span, lambda: write(value))
        elif isinstance(part, nodes.Member):
            key = self.attempt(
                part.span, lambda: containers.key_in(target, _key(part, known), self.picked, True)
            )
            changed = None if key is None else containers.with_member(target, key, value)
        elif not (part.rows or part.columns) and not is_scalar(value):
            changed = value
        else:
            self._watch_comparisons(part, known)
            site = self.site(part.span)
            changed = self.attempt(
                part.span, lambda: regions.write(site, part, known, variables, value)
            ) or blurred(target)
        if isinstance(part.target, nodes.Member):
            return self.assigned(part.target, changed, variables)
        bounded: Known = self._bounded(changed)
        return bounded


def _exactly(node: nodes.Expression | None, known: Operands) -> Any:
    """The value of an expression that may be left out, where no outline will do."""
    if node and is_partial(known[node]):
        raise Undecided
    return node and known[node]


def _key(node: nodes.Member, known: Operands) -> Known | indexing.Bounds:
    if isinstance(node.key, nodes.Range):
        return indexing.Bounds(*(_exactly(bound, known) for bound in node.key))
    return known[node.key]
