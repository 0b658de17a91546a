"""`daphpy check`."""

import json
import sys
from typing import Any

from daphne_py.cli.options import Parser, import_paths, read_script, script_arguments
from daphne_py.diagnostics import DaphneError, Span
from daphne_py.interpreter import Interpreter


def main(arguments: list[str]) -> int:
    parser = Parser("check", "Find errors in DaphneDSL scripts without running them.")
    parser.add_argument(
        "scripts", nargs="+", metavar="SCRIPT", help="a file, or - for standard input"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_script_options()
    options = parser.parse_intermixed_args(arguments)
    args = script_arguments([], options.args)
    interpreter = Interpreter("cpu", import_paths=import_paths(options.config))
    found: list[DaphneError] = []
    summaries = []
    for script in options.scripts:
        try:
            report = interpreter.check_report(source := read_script(script), args)
            found += report.findings
            if report.operations:
                summaries.append(f"{source.name}: {report}")
        except DaphneError as unreadable:
            found.append(unreadable)
    if options.format == "json":
        print(json.dumps([_as_json(finding) for finding in found], indent=2))
    elif found:
        print("\n\n".join(finding.render() for finding in found), file=sys.stderr)
    if summaries:  # stdout has the array of findings alone
        print("\n".join(summaries), file=sys.stderr)
    return int(any(finding.severity == "error" for finding in found))


def _as_json(finding: DaphneError) -> dict[str, Any]:
    end = finding.span and Span(finding.span.source, finding.span.end, finding.span.end)
    return {
        "severity": finding.severity,
        "code": finding.code,
        "message": finding.message,
        "hint": finding.hint,
        "file": finding.file,
        "line": finding.line,
        "column": finding.column,
        "end_line": end and end.line,
        "end_column": end and end.column,
        "calls": [
            {"file": span.source.name, "line": span.line, "column": span.column}
            for _, span in finding.calls
        ],
    }
