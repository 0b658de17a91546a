"""All that can be said against a script without running it."""

import contextlib

from daphne_py.analysis.expressions import OutOfSteps
from daphne_py.analysis.flow import Flow
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.resolve.checker import examine
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.scope import Scope
from daphne_py.syntax.parser import parse


def findings(source: Source, scope: Scope, externals: Externals) -> list[DaphneError]:
    try:
        statements = parse(source)
    except DaphneError as error:
        return [error]
    module, bindings, errors = examine(statements, scope, externals)
    if module is not None:
        flow = Flow(bindings)
        with contextlib.suppress(OutOfSteps):
            flow.script(statements)
        blamed = {error.span for error in errors}
        errors += [error for error in flow.inference.found.values() if error.span not in blamed]
    return sorted(
        errors + bindings.warnings,
        key=lambda error: (error.file or "", error.span.start if error.span else 0),
    )
