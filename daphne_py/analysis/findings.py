"""All that can be said against a script without running it."""

from contextlib import suppress
from typing import NamedTuple

from daphne_py.analysis.coverage import Report
from daphne_py.analysis.expressions import OutOfSteps
from daphne_py.analysis.flow import Flow
from daphne_py.analysis.incremental import Effects, IncrementalFlow
from daphne_py.analysis.observations import Observations
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.resolve.checker import Examined, examine
from daphne_py.resolve.dependences import tied_loops
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.scope import Scope
from daphne_py.syntax.recovery import Parsed, parse_past_errors


class Resolved(NamedTuple):
    """A script whose names are bound, as far as its errors allow."""

    source: Source
    parsed: Parsed
    examined: Examined


def report(source: Source, scope: Scope, externals: Externals) -> Report:
    return analyze(resolve(source, scope, externals))


def resolve(source: Source, scope: Scope, externals: Externals) -> Resolved:
    parsed = parse_past_errors(source)
    return Resolved(source, parsed, examine(parsed.statements, scope, externals))


def analyze(
    script: Resolved, observations: Observations | None = None, effects: Effects | None = None
) -> Report:
    """With `effects`, the report counts only the operations that were followed anew."""
    source, (statements, syntax_errors, is_faithful), (module, bindings, errors, lacks_names) = (
        script
    )
    flow, is_cut_short = Flow(bindings), False
    if observations and effects is not None:
        flow = IncrementalFlow(bindings, observations, effects)
    blamed = flow.inference.blamed = {error.span for error in errors}
    flow.inference.observations = observations
    is_reliable = is_faithful and not lacks_names
    if module is not None and (is_reliable or observations):
        try:
            flow.script(statements)
        except OutOfSteps:
            is_cut_short = True
            flow.inference.tally.note_unreached(statements)
    findings = [*syntax_errors, *errors, *bindings.warnings] if is_faithful else syntax_errors
    if is_reliable:
        findings += [error for error in flow.inference.found.values() if error.span not in blamed]
        if not (errors or syntax_errors):
            findings += tied_loops(bindings)
    summary = flow.inference.tally.report(sorted(findings, key=_place), source, is_cut_short)
    if observations and not is_cut_short:
        _observe_recursion(flow)
    return Report(summary.findings) if syntax_errors else summary


def _place(error: DaphneError) -> tuple[str, int]:
    return error.file or "", error.span.start if error.span else 0


def _observe_recursion(flow: Flow) -> None:
    """What held in the outermost call need not hold in those that were not followed."""
    with suppress(OutOfSteps), flow.doubtful():
        for function in list(flow.calls.recursive):
            flow.calls.enter(function, {})
