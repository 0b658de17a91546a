"""Calls to user functions: choosing an overload, casting to declared types, limiting depth."""

from collections.abc import Callable, Container
from functools import cached_property
from typing import Any, NamedTuple

from daphne_kernels.registry import Operation
from daphne_py.builtins.casts import conform
from daphne_py.builtins.site import Site
from daphne_py.diagnostics import FAILURES, DaphneError, Span, located
from daphne_py.resolve.overloads import Steps, choose_overload, require_results
from daphne_py.resolve.program import Bindings, UserFunction
from daphne_py.runtime.closures import Evaluate, Execute
from daphne_py.runtime.work import CALL_WORK, Meter, Regions, work_of
from daphne_py.values.conformance import type_key

MAX_CALL_DEPTH = 20_000
# A call from a builtin back into the script passes through C, whose stack is small.
CALLBACK_WEIGHT = 50


class ModuleContext(NamedTuple):
    """What the code of one script sees besides its variables."""

    bindings: Bindings
    functions: dict[str, "Overloads"]
    replaced: Container[Operation]  # the operations that have kernels registered from Python
    warn: Callable[[DaphneError], None]


class Routine(NamedTuple):
    """A user function, ready to run."""

    function: UserFunction
    defaults: list[Evaluate | None]
    body: Execute
    module: ModuleContext
    site: Site  # that casts its arguments


class _Plan(NamedTuple):
    routine: Routine
    steps: Steps | None  # None if the arguments are the parameters as they stand
    blanks: list[None]  # the rest of the environment


class Overloads:
    """The functions of one name."""

    def __init__(self, routines: list[Routine]) -> None:
        self.routines = routines
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._has_types = any(p.type for each in routines for p in each.function.node.parameters)

    @cached_property
    def least_work(self) -> int:
        """What any call is sure to do."""
        bodies = ((each.module.bindings, each.function.node.body) for each in self.routines)
        return CALL_WORK + min(work_of(Regions(found).split(body)[0]) for found, body in bodies)

    def plan(self, values: list[Any], keywords: tuple[str, ...], wanted: int | None) -> _Plan:
        key = keywords, wanted, tuple(map(type_key, values)) if self._has_types else len(values)
        if (plan := self._plans.get(key)) is None:
            plan = self._plans[key] = self._choose([*values], keywords, wanted)
        return plan

    def _choose(self, values: list[Any], keywords: tuple[str, ...], wanted: int | None) -> _Plan:
        routines = {routine.function: routine for routine in self.routines}
        function, steps = choose_overload(list(routines), values, keywords)
        require_results(function.node.name, function.result_count, wanted)
        as_given = steps == [(at, None) for at in range(len(values))]
        blanks = [None] * (len(function.slots) - len(steps))
        return _Plan(routines[function], None if as_given else steps, blanks)


class CallStack:
    """Runs calls for one interpreter."""

    def __init__(self) -> None:
        self.depth = 0
        self.meter = Meter()
        self.replays: Any = None  # a `Replays`, unless the JIT is off

    def note_definition(self) -> None:
        if self.replays:
            self.replays.forget()

    def call(
        self,
        overloads: Overloads,
        env: list[Any],
        keywords: tuple[str, ...],
        wanted: int | None,
        span: Span | None,
        weight: int = 1,
    ) -> list[Any]:
        """The results. The list of arguments becomes the callee's own list of variables."""
        if (replays := self.replays) and replays.verdicts.get(overloads, True):
            replayed: list[Any] | None = replays.results(self, overloads, env, keywords, wanted)
            if replayed is not None:
                return replayed
        try:
            routine, steps, blanks = overloads.plan(env, keywords, wanted)
        except DaphneError as error:
            raise error.at(span or overloads.routines[0].function.node.span) from None
        node = routine.function.node
        if self.depth > MAX_CALL_DEPTH:
            raise _too_deep(node.name, span)
        self.depth += weight
        self.meter.work += CALL_WORK
        try:
            if steps is not None:
                _arrange(env, steps, routine, blanks)
            else:
                env += blanks
            results = routine.body(env)
            if isinstance(results, list):
                return results
            if routine.function.result_count:
                message = f"`{node.name}` reached its end without returning a value"
                raise DaphneError("results", message, node.span)
            return []
        except DaphneError as error:
            if span:
                error.calls.append((f"in `{node.name}`, called", span))
            raise
        except RecursionError:
            raise _too_deep(node.name, span) from None
        finally:
            self.depth -= weight


def _too_deep(name: str, span: Span | None) -> DaphneError:
    message = f"calls to `{name}` are nested too deeply"
    hint = f"the limit is {MAX_CALL_DEPTH} calls; does the recursion ever end?"
    return DaphneError("too-deep", message, span, hint)


def _arrange(
    env: list[Any],
    steps: Steps,
    routine: Routine,
    blanks: list[None],
) -> None:
    """Put the arguments in the parameters' order and types, and fill in defaults."""
    env[:] = [None if at is None else env[at] for at, _ in steps] + blanks
    for slot, (at, spec) in enumerate(steps):
        if at is None and (default := routine.defaults[slot]):
            env[slot] = default(env)
        if spec:
            variable = routine.function.node.parameters[slot].variable
            try:
                env[slot] = conform(routine.site, env[slot], spec, f"`{variable.name}`")
            except FAILURES as failure:
                raise located(failure, variable.span) from None
