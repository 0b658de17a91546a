"""All that can be said against a script without running it."""

from daphne_py.analysis.coverage import Report
from daphne_py.analysis.expressions import OutOfSteps
from daphne_py.analysis.flow import Flow
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.resolve.checker import examine
from daphne_py.resolve.dependences import tied_loops
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.scope import Scope
from daphne_py.syntax.parser import parse


def report(source: Source, scope: Scope, externals: Externals) -> Report:
    try:
        statements = parse(source)
    except DaphneError as error:
        return Report([error])
    module, bindings, errors = examine(statements, scope, externals)
    flow, is_cut_short = Flow(bindings), False
    blamed = flow.inference.blamed = {error.span for error in errors}
    if module is not None:
        try:
            flow.script(statements)
        except OutOfSteps:
            is_cut_short = True
            flow.inference.tally.note_unreached(statements)
    errors += [error for error in flow.inference.found.values() if error.span not in blamed]
    findings = sorted(
        errors + bindings.warnings + ([] if errors else list(tied_loops(bindings))),
        key=lambda error: (error.file or "", error.span.start if error.span else 0),
    )
    return flow.inference.tally.report(findings, source, is_cut_short)
