"""Runs the `daphpy` command as a process."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "daphne_py"]


def daphpy(*arguments, stdin="", **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
        **options,
    )
