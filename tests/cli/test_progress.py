import io
import re

import pyte
import pytest

import daphne_py as dp
from daphne_py.runtime import progress

SCRIPT = "def f() { for (j in 1:7) x = j; }\nfor (i in 1:3) { f(); print(i); }"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def two_seconds_a_step(monkeypatch):
    clock = iter(range(0, 1000, 2))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))


def screen_of(terminal):
    screen = pyte.Screen(80, 10)
    pyte.Stream(screen).feed(terminal.getvalue().replace("\n", "\r\n"))
    return "\n".join(line.rstrip() for line in screen.display).rstrip()


def test_the_outermost_loop_shows_count_rate_and_time_left():
    terminal = Terminal()
    dp.run(SCRIPT, stdout=terminal, stderr=terminal, progress=True)
    assert re.findall(r"line [^\r]*", terminal.getvalue()) == [
        "line 2: 1/3 (33%), 0.5/s, 0:00:04 left",
        "line 2: 2/3 (67%), 0.5/s, 0:00:02 left",
    ]
    assert screen_of(terminal) == "1\n2\n3"


def test_an_unfinished_line_is_not_overwritten_and_an_error_erases_the_meter():
    terminal = Terminal()
    options = {"stdout": terminal, "stderr": terminal, "progress": True}
    dp.run('for (i in 1:3) print(i, false); print("");', **options)
    with pytest.raises(dp.DaphneError):
        dp.run("for (i in 3:0) x = 1 / i;", **options)
    assert screen_of(terminal) == "123"


def test_nothing_is_shown_when_redirected():
    file = io.StringIO()
    dp.run(SCRIPT, stdout=Terminal(), stderr=file, progress=True)
    assert file.getvalue() == ""
