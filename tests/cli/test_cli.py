import io
import json
import os
import re
import signal
import subprocess
import sys

import pytest

import daphne_py as dp
from command import COMMAND, LONG_KERNELS, daphpy, wait_until_busy
from daphne_py.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`daphpy run` on a script's text or bytes, in this process."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        (tmp_path / "s.daph").write_bytes(script if isinstance(script, bytes) else script.encode())
        status = main(["run", "s.daph", *arguments])
        return (status, *capsys.readouterr())

    return run


def test_exit_status_tells_when_the_error_came(run):
    assert run("print(1);") == (0, "1\n", "")
    assert run("print(1); print(x);")[:2] == (1, "")
    assert run("print(1); x = 1 / 0;")[:2] == (3, "1\n")


def test_an_error_shows_file_line_column_and_source(run):
    assert run("X = fill(1, 2, 3);\n\tH = X @ X;\n")[2] == (
        "error[shape-mismatch]: cannot multiply a 2x3 matrix by a 2x3 matrix: "
        "3 columns against 2 rows\n"
        " --> s.daph:2:8\n"
        "2 |  H = X @ X;\n"
        "  |        ^\n"
        "  = hint: transposing the right side with t() would fit\n"
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_ends_and_a_bom_change_nothing(run, newline, encoding):
    script = '# größe\nprint("é\n✓");\nx = 1 / 0;\n'
    assert run(script.replace("\n", newline).encode(encoding)) == run(script)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_named_as_the_cause(run, encoding, line):
    status, _, error = run("x = 1;\n# größe\n".encode(encoding))
    assert status == 1
    assert "not UTF-8" in error
    assert f"s.daph:{line}:" in error


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("-12", "-12 int64_t"),
        ("2.5f", "2.500000 float"),
        ("-inf", "-inf double"),
        ("true", "1 bool"),
        ('"a, b"', "a, b const char*"),
        *(
            (word, f"{word} const char*")
            for word in [
                "fast",
                "data/x.csv",
                "../a b.csv",
                "my-run",
                "2024/x.csv",
                r"C:\x (1).csv",
            ]
        ),
    ],
)
def test_script_arguments(run, text, printed):
    assert run('print($a + " " + typeOf($a));', f"a={text}") == (0, printed + "\n", "")


@pytest.mark.parametrize(
    "text", ["10xyz", "1+1", "1/2", "1.", ".5", "sin(1)", "a + b", "1#", "--1", ""]
)
def test_a_mistyped_argument_is_an_error_only_if_it_is_used(run, text):
    assert run("print($a);", f"a={text}")[:2] == (1, "")
    assert run("print(1);", f"a={text}")[0] == 0


def test_daphnes_flags(run):
    flags = ["--vec", "--select-matrix-repr", "--num-threads=2", "--args", 'a=1,b="x,y"', "c=3"]
    assert run("print($a + $b + $c);", *flags) == (0, "1x,y3\n", "")


def test_zero_threads_are_the_default(run):
    assert run("print(1);", "--num-threads=0") == (0, "1\n", "")


def test_daphnes_scheduling_flags_change_nothing(run):
    flags = "--partitioning=GSS --queue_layout PERCPU --SEQPRI --grain-size=100 --pin-workers"
    assert run("print($n);", *flags.split(), "n=1") == (0, "1\n", "")
    status, _, complaint = run("print(1);", "--partitioning=BEST")
    assert (status, "invalid choice" in complaint) == (1, True)


def test_timing_is_one_line_of_json_after_a_run_that_succeeds(run):
    status, output, report = run("print(1);", "--timing")
    assert (status, output, report.count("\n")) == (0, "1\n", 1)
    seconds = json.loads(report)
    phases = "startup", "parsing", "compilation", "execution", "total"
    assert list(seconds) == [f"{phase}_seconds" for phase in phases]
    assert seconds.pop("total_seconds") == pytest.approx(sum(seconds.values()), rel=1e-4)
    assert "seconds" not in run("stop();", "--timing")[2]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["a=1", "a=2"], "given twice"),
        (["stray"], "name=value"),
        (["--threads", "-1"], "threads"),
        (["--device", "tpu"], "tpu"),
        (["--wrong"], "--wrong"),
        (["--config", "s.daph"], "not JSON"),
    ],
)
def test_bad_options(run, arguments, complaint):
    status, output, error = run("print(1);", *arguments)
    assert (status, output) == (1, "")
    assert complaint in error


def test_config_gives_import_paths(run, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/m.daph").write_text("x = 4;")
    (tmp_path / "c.json").write_text('{"daphnedsl_import_paths": {"default_dirs": ["lib"]}}')
    assert run('import "m.daph"; print(m.x);', "--config=c.json") == (0, "4\n", "")


def test_profile_gives_calls_and_kernels_by_line(run):
    convolve = "Y, P, Q = conv2d{}(X, W, 1, 1, 4, 4, 3, 3, 1, 1, 0, 0);\n"
    script = "X = fill(1.0, 1, 16); W = fill(1.0, 2, 9);\nfor (i in 1:3)\n"
    status, output, report = run(
        script + convolve.format("") + convolve.format("::im2col"), "--profile"
    )
    assert (status, output) == (0, "")
    assert re.search(r"s.daph:3 .*% +[\d.]* +3 .* conv2d::direct\n", report)
    assert re.search(r"s.daph:4 .*% +[\d.]* +1 .* conv2d::im2col\n", report)


def test_missing_script_and_standard_input(capsys, monkeypatch):
    assert main(["run", "absent.daph"]) == 1
    assert "absent.daph: No such file" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"print(7);")))
    assert main(["run", "-"]) == 0
    assert capsys.readouterr().out == "7\n"


def test_version():
    assert daphpy("--version").stdout == f"daphpy {dp.__version__}\n"


def test_output_is_utf8_in_any_locale():
    done = daphpy("run", "-", stdin='print("✓");', env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout == "✓\n"


@pytest.mark.parametrize(("ending", "status"), [("interrupt", 130), ("closed pipe", 141)])
def test_an_endless_script_ends_quietly(tmp_path, ending, status):
    (tmp_path / "s.daph").write_text("while (true) print(1);")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "run", tmp_path / "s.daph"], **pipes) as process:
        process.stdout.readline()
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", status)


@pytest.mark.parametrize("kernel", LONG_KERNELS)
def test_an_interrupt_in_a_long_kernel_ends_the_run(tmp_path, kernel):
    (tmp_path / "s.daph").write_text(f'print("kept"); {LONG_KERNELS[kernel]} print("never");')
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*COMMAND, "run", "--threads=1", tmp_path / "s.daph"], **pipes
    ) as process:
        try:
            assert process.stderr.readline() == b"started\n"
            wait_until_busy(process.pid)
            process.send_signal(signal.SIGINT)
            assert (*process.communicate(timeout=60), process.returncode) == (b"kept\n", b"", 130)
        finally:
            process.kill()


# NumPy's extension module imports `datetime`, and reports any failure as an ImportError.
@pytest.mark.parametrize("module", ["typing", "signal", "numpy", "datetime", "argparse"])
def test_an_interrupt_during_start_up_is_quiet(module):
    code = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "{module}" and not sent:
        sent.append(True)
        signal.raise_signal(signal.SIGINT)

sent = []
sys.modules.pop("{module}", None)
sys.addaudithook(interrupt)
sys.argv = ["daphpy", "run", "-"]
import daphne_py.__main__
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, input=b"print(1);", capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


def test_heavy_libraries_load_only_when_used():
    code = "import sys, daphne_py as dp; dp.run('x = sum([1]);'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"llvmlite", "scipy", "psutil", "pyarrow", "duckdb", "prompt_toolkit", "matplotlib"}
    assert heavy.isdisjoint(loaded)


def test_info(capsys):
    assert main(["info"]) == 0
    facts = dict(re.findall(r"(?m)^(.+?)  +(.+)$", capsys.readouterr().out))
    assert facts["cache folder"] == os.environ["DAPHPY_CACHE_DIR"]
    assert {"daphpy", "NumPy", "vector unit", "threads", "BLAS", "GPU"} <= set(facts)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_that_lands_in_a_finalizer_still_ends_the_script(name, status):
    code = f"""
import signal, sys
from daphne_py.cli import main, run

class Doomed:
    def __del__(self):
        signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
run.script_arguments = lambda *_: Doomed() and {{}}
sys.argv = ["daphpy", "run", "-"]
main.command()
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, input=b"while (true) {}", capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, b"")
