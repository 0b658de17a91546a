"""Replays a call. It keeps a plan for each key of a call, and a program for each graph."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from daphne_kernels import compile_time
from daphne_kernels.fusion import Fault
from daphne_kernels.reference.elementwise import identity
from daphne_kernels.simd import units
from daphne_py.builtins.site import Context, Site
from daphne_py.diagnostics import FAILURES, Span
from daphne_py.graph.record import Node, node_of
from daphne_py.graph.replay.arguments import (
    Digest,
    WatchedVariables,
    leaves_for,
    scalar_key,
    stand_in,
)
from daphne_py.graph.replay.device import DeviceProgram
from daphne_py.graph.replay.graph import MOVES, Given, contents, ordered
from daphne_py.graph.replay.lowering import HostProgram
from daphne_py.graph.replay.recording import Recording
from daphne_py.graph.replay.weights import mark_weights
from daphne_py.syntax.collector import collector_paused
from daphne_py.values.compute import compute
from daphne_py.values.containers import Dict, List, leaves, with_leaves
from daphne_py.values.dims import dims_of
from daphne_py.values.matrix import Matrix, Shape
from daphne_py.values.storage.base import Undecided
from daphne_py.values.types import OF_SCALAR, ValueType

_ROOM = 20_000  # of each cache, in nodes, or in kilobytes of constants
_FAILURE_COST = 8

Kept = TypeVar("Kept")
Run: TypeAlias = Callable[[list[Any]], list[Any]]
Code: TypeAlias = HostProgram | DeviceProgram


class Profile(Protocol):
    def recording(self) -> AbstractContextManager[Sequence[Span]]:
        """Stops timing statements, and gives a list that holds those which are under way."""

    def note_step(self, label: Any, seconds: float) -> None: ...


class Recent(Generic[Kept]):
    """Forgets what was used longest ago."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, tuple[Kept, int]] = OrderedDict()
        self._cost = 0

    def get(self, key: Hashable) -> Kept | None:
        if (entry := self.entries.get(key)) is None:
            return None
        self.entries.move_to_end(key)
        return entry[0]

    def put(self, key: Hashable, value: Kept, cost: int) -> Kept:
        self.entries[key], self._cost = (value, cost), self._cost + cost
        while self._cost > _ROOM and len(self.entries) > 1:
            self._cost -= self.entries.popitem(last=False)[1][1]
        return value


class _Slot(NamedTuple):
    """In a plan's results: one of the program's, an argument's matrix, or a whole argument."""

    source: str
    number: int
    shape: Shape | None = None
    type: ValueType | None = None


class _Plan(NamedTuple):
    """What calls with one key do. Without code, they are the evaluator's."""

    code: Code | None = None
    constants: Sequence[Any] = ()
    results: Sequence[Any] = ()
    site: Site | None = None  # at which results get their dims
    warnings: Sequence[tuple[Site, tuple[Any, ...]]] = ()


class Replayer:
    def __init__(self, context: Context, profile: Profile | None) -> None:
        self.context, self.profile = context, profile
        self.plans: Recent[_Plan] = Recent()
        self.used_scalars: Recent[list[int]] = Recent()  # positions, by the rest of the key
        self.programs: Recent[Code] = Recent()

    def forget(self) -> None:
        """For when a function is defined. A program stays right for the graph it was made of."""
        self.plans, self.used_scalars = Recent(), Recent()

    def results(
        self, callee: Hashable, values: list[Any], run: Run, fewest_cells: int
    ) -> list[Any] | None:
        """None if the evaluator is to do the call. `run` is its way, on other values."""
        try:
            digest = Digest(values)
            if digest.cells < fewest_cells or not (target := self.context.backend or units.host()):
                return None
            plan = self._plan_for((callee, target, digest.key), digest, values, run)
            if plan.code is None:
                return None
            on_step = self.profile.note_step if self.profile else None
            arrays = plan.code.run(digest, plan.constants, on_step)
        except (Undecided, Fault, *FAILURES):
            return None
        for site, warning in plan.warnings:
            site.warn(*warning)
        sources = {"program": arrays, "matrix": digest.matrices, "argument": values}
        return [_filled(each, sources, plan.site) for each in plan.results]

    def _plan_for(self, key: Hashable, digest: Digest, values: list[Any], run: Run) -> _Plan:
        """Of the scalar arguments, only those count that some recording has read."""
        used = self.used_scalars.get(key)
        if used is None:
            used = self.used_scalars.put(key, [], _FAILURE_COST)
        if plan := self.plans.get((key, *((at, scalar_key(values[at])) for at in used))):
            return plan
        variables = WatchedVariables(values)
        plan, cost = self._plan(digest, variables, run)
        scalars = (at for at, each in enumerate(values) if type(each) in OF_SCALAR)
        used[:] = [at for at in scalars if at in used or at in variables.read]
        return self.plans.put((key, *((at, scalar_key(values[at])) for at in used)), plan, cost)

    @collector_paused()
    @compile_time.counted()
    def _plan(self, digest: Digest, variables: list[Any], run: Run) -> tuple[_Plan, int]:
        on_host = not self.context.backend
        recording = Recording(leaves_for(digest.matrices, on_host), on_host)
        supply = iter(recording.givens)
        variables[:] = given = [stand_in(each, supply) for each in variables]
        outputs: dict[Node, int] = {}
        try:
            with self.profile.recording() if self.profile else nullcontext(None) as statements:
                recording.statements = statements
                found = self.context.run_with(recording, run, variables)
            results = [_template(each, given, outputs) for each in found]
        except Exception:  # an error is the evaluator's to raise, after what comes before it
            return _Plan(), _FAILURE_COST
        roots = recording.roots(list(outputs))
        nodes = ordered(roots)
        # A single operation has nothing to gain.
        work = [node for node in nodes if type(node) is Node and node.operation not in MOVES]
        if len(work) < 2:
            return _Plan(), _FAILURE_COST
        mark_weights(nodes)
        signature = self._signature(recording, roots, len(outputs))
        constants: list[Any] = [leaf.constant for leaf in recording.givens[len(digest.matrices) :]]
        held = constants + [each for each in leaves(List(results)) if type(each) is Matrix]
        cost = len(nodes) + len(digest.matrices) // 8 + sum(each.size for each in held) // 256
        if (code := self.programs.get(signature)) is None:
            if not on_host:
                code = DeviceProgram(nodes, roots, len(outputs))
            else:
                code = HostProgram(nodes, roots, len(outputs), self.profile is not None)
            self.programs.put(signature, code, cost)
        if not on_host:  # as matrices, they cross to it only once
            constants = [leaf.evaluate() for leaf in recording.givens[len(digest.matrices) :]]
        site = Site(self.context, work[0].site.span, None)
        return _Plan(code, constants, results, site, recording.warnings), cost

    def _signature(self, recording: Recording, roots: Sequence[Node], count: int) -> Hashable:
        """All that a program depends on. Constants other than weights are its operands."""
        numbers = recording.numbers
        givens = [
            (numbers[leaf], leaf.shape, leaf.type, leaf.strides, leaf.is_kept)
            if leaf.constant is None or not leaf.is_kept
            else (numbers[leaf], contents(leaf.constant))
            for leaf in recording.givens
        ]
        places = [node.site for node in recording.nodes.values()] if self.profile else []
        ends = count, *(numbers[root] for root in roots)
        return self.context.backend or units.host(), ends, *givens, *recording.nodes, *places


def _template(value: Any, arguments: Sequence[Any], outputs: dict[Node, int]) -> Any:
    """A result with a slot for each matrix that is not constant."""
    if type(value) is List or type(value) is Dict:
        for at, each in enumerate(arguments):
            if each is value:
                return _Slot("argument", at)
        return with_leaves(value, (_template(each, (), outputs) for each in leaves(value)))
    if (node := node_of(value)) is None:
        return value
    if type(node) is Given and node.constant is None:
        return _Slot("matrix", node.number, value.shape, value.type)
    return _Slot("program", outputs.setdefault(node, len(outputs)), value.shape, value.type)


def _filled(template: Any, sources: dict[str, Any], site: Any) -> Any:
    if type(template) is List or type(template) is Dict:
        return with_leaves(template, (_filled(each, sources, site) for each in leaves(template)))
    if type(template) is not _Slot:
        return template
    source, number, shape, value_type = template
    found = sources[source][number]
    if shape is None or value_type is None:
        return found
    if type(found) is not Matrix:
        return Matrix(found, value_type, shape)
    is_same = found.dims == dims_of(shape) and found.type is value_type
    return found if is_same else compute(site, identity, (found,), [(shape, value_type)])
