"""Scripts that carry their own expectations.

`// ---` on a line of its own separates cases. `// out: TEXT` expects a line of output.
`// error: CODE` or `// error: CODE: TEXT` expects that error, with TEXT in its report, on the
line of the comment. `// warning: CODE` expects that warning.
"""

import contextlib
import importlib
import io
import os
import re
from pathlib import Path

import pytest

import daphne_py as dp

ON_GPU = os.environ.get("DAPHPY_TEST_DEVICE") == "cuda"


@contextlib.contextmanager
def cuda_device():
    """Gives CuPy if DAPHPY_TEST_DEVICE is cuda, and otherwise installs its stand-in."""
    if ON_GPU:
        yield importlib.import_module("cupy")
    else:
        with importlib.import_module("cuda.fake_cupy").installed() as cupy:
            yield cupy


def cases(text, name, first_line=1):
    """The cases in `text` as pytest parameters, named by the line where each starts."""
    for case in re.split(r"(?m)^// ---.*\n", text):
        yield pytest.param(case, id=f"{name}:{first_line}")
        first_line += case.count("\n") + 1


def all_cases():
    files = sorted((Path(__file__).parents[1] / "scripts").rglob("*.daph"))
    return [case for file in files for case in cases(file.read_text("utf-8"), file.stem)]


def run_case(script, device="cpu"):
    errors = [
        (number, match)
        for number, line in enumerate(script.splitlines(), 1)
        if (match := re.search(r"// error: ([\w-]+)(?:: (.*))?", line))
    ]
    expected = re.findall(r"(?m)// out: ?(.*)$", script)
    assert expected or errors, "the case expects nothing"
    stdout, stderr = io.StringIO(), io.StringIO()
    raised = []
    try:
        dp.Interpreter(device, stdout=stdout, stderr=stderr).run(script)
    except dp.DaphneError as error:
        if not errors:
            raise
        raised = [error, *error.others]
    assert stdout.getvalue().splitlines() == expected
    warnings = re.findall(r"(?m)^warning\[([\w-]+)\]", stderr.getvalue())
    assert warnings == re.findall(r"// warning: ([\w-]+)", script)
    assert [(e.line, e.code) for e in raised] == [(line, match[1]) for line, match in errors]
    for error, (_, match) in zip(raised, errors, strict=True):
        assert (match[2] or "") in error.render()


def output_of(script, **options):
    stdout = io.StringIO()
    dp.run(script, stdout=stdout, **options)
    return stdout.getvalue()


def error_of(script, **options):
    with pytest.raises(dp.DaphneError) as caught:
        output_of(script, **options)
    return caught.value
