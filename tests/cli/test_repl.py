import io
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import daphne_py as dp
from command import COMMAND, LONG_KERNELS, wait_until_busy
from daphne_py.cli.main import main
from daphne_py.cli.repl import input
from daphne_py.cli.repl.completion import ShellCompleter, signature_hint
from daphne_py.cli.repl.echo import echo
from daphne_py.cli.repl.history import PrivateHistory
from daphne_py.cli.repl.shell import Shell
from daphne_py.values.matrix import Matrix
from daphne_py.values.types import F64
from script_cases import output_of

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX terminals and file modes")


@pytest.fixture
def pipe(tmp_path, monkeypatch, capsys):
    """`daphpy` with text or bytes piped in, in this process."""
    monkeypatch.chdir(tmp_path)

    def pipe(text, *arguments):
        content = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return (main(["repl", *arguments]), *capsys.readouterr())

    return pipe


SCRIPT = """\
x = 10 /* a comment
    with " and { */ - 1;
y = x > 3 ? "a;{
#" : "b";
if (x < 0) { print(0); }
#between
else if (x < 5) print(1);
else print(y);
do x = x - 1; while (x > 5);
def f(a: matrix<f64>, b = 2) -> matrix<f64> { return a * b; };
for (i in 1:2) print(as.si64(sum(f([1, 2, 3, 4](2, 2), b=i)[0:1, ])) != -x);
while (!x) {}
print(x +::reference x);
"""


@pytest.mark.parametrize("broken_at", ["", r"(?= )", r"(?<![:=!])(?=[-(\[;,:]|[{}] )(?!;\{)"])
def test_a_script_prints_what_run_prints_wherever_its_lines_break(pipe, broken_at):
    script = re.sub(broken_at, "\n", SCRIPT) if broken_at else SCRIPT
    assert pipe(script) == (0, output_of(script), "")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x = 3\n-x\n(x)\nx;", "-3\n3\n3\n"),
        ("x = 3\n- 1;\nx", "2\n"),
        ("x = 3\n* 2\nx", "6\n"),
        ('"a\\n" + "é"', '"a\\né"\n'),
        ("[1, -20, 300, 4](2, 2)", "DenseMatrix(2x2, int64_t)\n  1  -20\n300    4\n"),
        ('["猫", "a"]', 'DenseMatrix(2x1, std::string)\n"猫"\n "a"\n'),
        ("fill(0, 0, 3)", "DenseMatrix(0x3, int64_t)\n"),
        (
            'dict("W", [7], "L", createList("a", sum))',
            'Dict(2)\n  ["W"] DenseMatrix(1x1, int64_t)\n'
            '  ["L"] List(2)\n    [0] "a"\n    [1] Function(sum)\n',
        ),
        ("createList([7])", "List(1, DenseMatrix, int64_t)\n[0] DenseMatrix(1x1, int64_t)\n7\n"),
        ('F = {"n": [1], "s": ["a"]}\nF', 'Frame(1x2)\n   n    s\nsi64  str\n   1  "a"\n'),
        ('F = {"5\\" \\\\\\n": [1]}\nF', 'Frame(1x1)\n5" \\\\n\n  si64\n     1\n'),
        ("def f() { return 1, 0.5; }\nf()", "1\n0.5\n"),
        ("def f() { return 1; }\ndef f() { return 2; }\nf()", "2\n"),
        ("1\n:quit\n2", "1\n"),
        ("\ufeffx = 1\r\nx +\r\n1\rx", "2\n1\n"),
        ("# Adds.\ndef f(a = 1) { }\n:help f", "def f(a = 1)\n    Adds.\n"),
        (
            'X = [1.5]\nF = {"a": X}\nlong = "a"\ndef f(a) {}\n:vars',
            'F     frame        1x1\nX     matrix<f64>  1x1\nlong  str          "a"\ndef f(a)\n',
        ),
        ("x = 1\ndef f() {}\n:reset\n:vars", "no variables or functions\n"),
    ],
)
def test_what_input_shows(pipe, text, shown):
    assert pipe(text) == (0, shown, "")


@pytest.mark.parametrize(
    ("mistake", "status", "report"),
    [
        (b"y = x / 0;", 3, "<stdin>:3:7\n3 | y = x / 0;"),
        (b"def f() {\nreturn 1 / 0; }\nf()", 3, "<stdin>:4:10"),
        (b"def f() {\nreturn 1 / 0; }\nf()", 3, "called at <stdin>:5:1"),
        (b"y = z", 1, "<stdin>:3:5"),
        (b"print((1);", 1, "<stdin>:3:"),
        (b"print((1)", 1, "never closed"),
        (b"def f() {\ny = +;\nprint(0);\n}", 1, "<stdin>:4:6"),
        (b'y = "\xe9"', 1, "<stdin>:3:6"),
        (b":time y = z", 1, "<stdin>:3:11"),
        (b":var", 1, "did you mean `vars`"),
        (b"exit()", 1, "did you mean the command `:quit`"),
        (b"help", 1, "did you mean the command `:help`"),
        (b":load", 1, "the form is `:load FILE"),
        (b":load absent.daph", 1, "cannot read absent.daph"),
        (b":load all/*.daph", 1, "cannot read all/*.daph"),
        (b":load it's", 1, "cannot read it's"),
        (b":help conv2", 1, "did you mean `conv2d`"),
    ],
)
def test_input_goes_on_after_an_error(pipe, mistake, status, report):
    found, output, error = pipe(b"x = 7\n\n" + mistake + b"\nx\n")
    assert (found, output, error.count("error[")) == (status, "7\n", 1)
    assert report in error


def test_input_that_ends_too_early_is_an_error(pipe):
    status, output, error = pipe("1\nif (1) {\nprint(2);\n")
    assert (status, output) == (1, "1\n")
    assert "<stdin>:2:8" in error


def test_load_time_and_help(pipe):
    Path("my file.daph").write_text("x = 4;")
    Path("b.daph").write_text("y = $n;")
    text = ":load my file.daph\n:load b.daph n=2\n:time for (i in 1:2) {\nx = x * y;\n}\nx\n"
    status, output, error = pipe(text + ":help now\n:help")
    assert status == 0
    assert output.startswith("16\nnow()\n    Nanoseconds")
    assert set(dp.Interpreter().builtins()) <= set(output.split())
    assert re.fullmatch(r"time: [\d.e+]+ m?s\n", error)


def test_help_on_an_import_gives_its_shapes_and_functions(pipe):
    status, output, _ = pipe('import "nn/layers/affine.daph" as "dense"\n:help dense')
    assert status == 0
    assert output.startswith("import `dense`\n    A fully connected layer.\n")
    assert "inputs x outputs" in output
    assert re.findall(r"(?m)^def dense\.(\w+)", output) == ["backward", "forward", "init"]


def test_config_gives_import_paths(pipe):
    Path("lib").mkdir()
    Path("lib/m.daph").write_text("x = 4;")
    Path("c.json").write_text('{"daphnedsl_import_paths": {"default_dirs": ["lib"]}}')
    assert pipe('import "m.daph"\nm.x', "--config=c.json", "--threads=1") == (0, "4\n", "")


@pytest.mark.parametrize(
    ("start", "repeated", "end"),
    [
        ("def f() {\n", "x = 1;\n", "}\n"),
        ("x = 1\n", "+ 1\n", ";\n"),
        ("x = [\n", "1,\n", "1];\n"),
        ("if (1) 1;\n", "else if (1)\n1;\n", ""),
        ("", "-1\n", ""),
    ],
)
def test_long_input_is_not_parsed_over_and_over(monkeypatch, start, repeated, end):
    parsed, parse = [], input.parse
    monkeypatch.setattr(input, "parse", lambda s, f: parsed.append(s.text) or parse(s, f))
    text = start + repeated * 200 + end
    assert "".join(entry.text for entry in input.entries(io.StringIO(text))) == text
    assert len("".join(parsed)) <= 2 * len(text)


def test_a_matrix_too_large_to_copy_is_abbreviated():
    cells = np.broadcast_to(np.arange(10.0**5), (10**9, 10**5))
    heading, *rows = echo(Matrix(cells, F64), width=40).splitlines()
    assert heading == "DenseMatrix(1000000000x100000, double)"
    assert [len(rows), len(set(map(len, rows)))] == [11, 1]
    assert rows[0].split() == ["0", "1", "2", "...", "99997", "99998", "99999"]


def test_a_pipe_gets_each_answer_at_once_and_no_prompt_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with (
        tempfile.TemporaryFile() as imports,
        subprocess.Popen(command, stderr=imports, text=True, bufsize=1, **pipes) as process,
    ):
        process.stdin.write("6 * 7;\n")
        assert process.stdout.readline() == "42\n"
        assert process.communicate(timeout=60)[0] == ""
        imports.seek(0)
        assert b"prompt_toolkit" not in imports.read()


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("1 + wei", ["weights", "weigh"]),
        ("fill(1, numR", ["numRows="]),
        ("weigh(1, fa", ["factor=", "false"]),
        ('P["l', ["layer"]),
        ('1 + P["layer"]["', ["W", "b"]),
        ("as.f3", ["as.f32"]),
        (":re", ["reset"]),
        ("conv2d::im", ["im2col"]),
        ("weigh::", []),
        ('import "nn/layers/ma', ["nn/layers/max_pool2d.daph"]),
        (":load sc", ["ript.daph"]),
        ('import "sc', ["ript.daph"]),
    ],
)
def test_completion(text, offered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.daph").touch()
    shell = Shell(dp.Interpreter)
    shell.interpreter.run("weights = [1]; def weigh(x, factor) {}")
    shell.interpreter["P"] = {"layer": {"W": 1, "b": 2}, "rate": 3}
    found = ShellCompleter(shell).get_completions(Document(text), CompleteEvent())
    assert [completion.text for completion in found] == offered


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("fill(", ["value: scalar"]),
        ('fill(f(1, ",("), X[1, ', ["numRows: size"]),
        ("fill(numCols=", ["numCols: size"]),
        ("conv2d::im2col(X, ", ["filter: matrix"] * 2),
        ("fill(1, 2, 3)", []),
    ],
)
def test_the_signature_marks_the_current_parameter(text, marked):
    assert [part for style, part in signature_hint(dp.Interpreter(), text) if style] == marked


def test_history_that_cannot_be_written_lasts_the_session(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPHPY_HISTORY", str(tmp_path))
    history = PrivateHistory()
    history.append_string("x = 1")
    assert (history.get_strings(), history.load_history_strings()) == (["x = 1"], [])


class Terminal:
    """`daphpy` on a pseudo-terminal, with what its screen would show."""

    def __init__(self, history, *options):
        import pexpect
        import pyte

        environment = os.environ | {"TERM": "xterm", "DAPHPY_HISTORY": str(history)}
        for name in ("NO_COLOR", "COLUMNS", "PROMPT_TOOLKIT_COLOR_DEPTH"):
            environment.pop(name, None)
        program, *arguments = *COMMAND, *options
        self.child = pexpect.spawn(program, arguments, env=environment, dimensions=(60, 80))
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(80, 60)
        self.screen.write_process_input = self.child.send  # answers where the cursor is
        self.stream = pyte.ByteStream(self.screen)
        self.type("", "to leave.\ndaph>")

    def type(self, keys, ending):
        """Send keys, and wait until the screen's text ends as given."""
        import pexpect

        self.child.send(keys)
        deadline = time.monotonic() + 60
        while not (text := "\n".join(map(str.rstrip, self.screen.display)).rstrip()).endswith(
            ending
        ):
            assert time.monotonic() < deadline, text
            with suppress(pexpect.TIMEOUT):
                self.stream.feed(self.child.read_nonblocking(65536, 1))

    def leave(self, keys):
        self.child.send(keys)
        self.child.read()
        self.child.close()
        return self.child.exitstatus


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path / "data/history", "--threads=1")
    yield terminal
    terminal.child.close(force=True)


@posix_only
def test_typing_over_several_lines(terminal):
    terminal.type("x = 2 *\r3\r", "daph> x = 2 *\n ...> 3\ndaph>")
    terminal.type("if (x < 0) {\rprint(1);\r}\r", "or press Enter to run.")
    terminal.type("else print(2)\r", " ...>     print(1);\n ...> }\n ...> else print(2)\n2\ndaph>")
    terminal.type('if (x) print("no line end", false)\r', "\nno line end\ndaph>")
    terminal.type("x\x1b\r+ 1;\r", "\n7\ndaph>")
    terminal.type("\x1b[200~y = x\r  * 7;\r\rprint(y);\ry + 1\x1b[201~\r", "\n42\n43\ndaph>")
    terminal.type("(1 +\r\r\r", "1 | (1 +\n  | ^\ndaph>")
    terminal.type("{ x = 0;\r", "daph> { x = 0;\n ...>")
    terminal.type("\x03", " ...>\ndaph>")
    terminal.type("x\r", "\n6\ndaph>")
    assert terminal.leave("\x04") == 0


@posix_only
def test_variables_outlive_an_error_and_an_interrupt(terminal):
    terminal.type("x = 41\r", "41\ndaph>")
    terminal.type("x = x / 0\r", "^\ndaph>")
    terminal.type("print(x); while (true) {}\r", "\n41")
    terminal.type("\x03", "interrupted\ndaph>")
    terminal.type("x + 1\r", "\n42\ndaph>")


@posix_only
@pytest.mark.parametrize(
    ("kernel", "ending"), [("product", "may wait for it"), ("convolution", "interrupted")]
)
def test_an_interrupt_in_a_long_kernel_returns_to_the_prompt(terminal, kernel, ending):
    terminal.type(LONG_KERNELS[kernel] + "\r", "\nstarted")
    wait_until_busy(terminal.child.pid)
    terminal.type("\x03", ending + "\ndaph>")
    terminal.type("sum(A[0, 0:7])\r", "\n7\ndaph>")
    assert terminal.leave("\x04") == 0


@posix_only
def test_completion_signature_colour_and_history(terminal, tmp_path):
    terminal.type("resha\t", "daph> reshape")
    terminal.type(
        "([5], ",
        "\nreshape(arg: matrix, numRows: integers, [numCols: integers], more: integers...)",
    )
    assert terminal.screen.buffer[1][len("daph> ")].fg == "blue"
    terminal.type("1, 1)\r", "\n5\ndaph>")
    assert terminal.leave(":quit\r") == 0
    history = tmp_path / "data/history"
    assert history.stat().st_mode & 0o777 == 0o600
    again = Terminal(history)
    again.type("resh", "daph> reshape([5], 1, 1)")  # suggested, once the history has loaded
    again.type("\x1b[A\r", "\n5\ndaph>")
    assert again.leave("\x04") == 0
