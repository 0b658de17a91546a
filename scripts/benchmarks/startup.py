"""Whole commands, from a wheel installed in a new environment."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import medians, print_table

ROOT = Path(__file__).parents[2]


def _install(work: Path) -> Path:
    """The folder of the new environment's commands."""
    source = work / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    subprocess.run([work / "venv/bin/pip", "install", "-q", source], check=True)
    return work / "venv/bin"


def _command(*words: str | Path, cache: Path | None = None) -> Callable[[], object]:
    """Without a `cache`, each run starts with an empty one."""

    def run() -> None:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"DAPHPY_CACHE_DIR": str(cache or empty)}
            subprocess.run(words, env=environment, cwd=empty, check=True, capture_output=True)

    run()
    return run


def _long_script(path: Path, lines: int) -> Path:
    steps = (f"v{i} = (v{i - 1} + {i}) % 97 + sum([1, {i}]);\n" for i in range(1, lines))
    path.write_text("v0 = 1;\n" + "".join(steps))
    return path


def _simple_lines(path: Path) -> Path:
    path.write_text("x = 0;\n" + "".join(f"x = x + {i} * 2;\n" for i in range(1, 50_000)))
    return path


def _long_literal(path: Path) -> Path:
    rows = (f"{i}, -{i}.25, {i}.5e-3" for i in range(100_000))
    path.write_text("X = [" + ",\n".join(rows) + "](, 3);")
    return path


def main() -> None:
    """`STARTUP_SCRIPT` names another script to time in place of the main job."""
    script = Path(os.environ.get("STARTUP_SCRIPT", ROOT / "scripts/dnn-conv2d.daph")).resolve()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        commands, cache = _install(work), work / "cache"
        run = commands / "daphpy", "run"
        times = medians(
            {
                "numpy": _command(commands / "python", "-c", "import numpy"),
                "warm": _command(*run, script, cache=cache),
                "empty": _command(*run, script),
                "short": _command(*run, _long_script(work / "short.daph", 1_000), cache=cache),
                "long": _command(*run, _long_script(work / "long.daph", 10_000), cache=cache),
                "lines": _command(*run, _simple_lines(work / "lines.daph"), cache=cache),
                "literal": _command(*run, _long_literal(work / "literal.daph"), cache=cache),
            },
            rounds=11,
        )
    print_table(
        ("Command", "ms", "Against", "ms", "Speed-up", "Target"),
        (
            (
                what,
                f"{times[a] * 1e3:.0f}",
                peer,
                f"{times[b] * 1e3:.0f}",
                f"{times[b] / times[a]:.3f}x",
                goal,
            )
            for what, a, peer, b, goal in (
                (f"{script.name}, caches warm", "warm", "`import numpy`", "numpy", "0.333x"),
                (f"{script.name}, caches empty", "empty", "`import numpy`", "numpy", "0.167x"),
                ("10,000 lines", "long", "1,000 lines", "short", "0.083x"),
                ("50,000 simple lines", "lines", "`import numpy`", "numpy", "0.015x"),
                ("A literal of 300,000 numbers", "literal", "`import numpy`", "numpy", "0.045x"),
            )
        ),
    )
