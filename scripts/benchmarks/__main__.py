"""`make bench`: every benchmark, or those named, each in a process of its own.

`networks:main,cold` names parts of a benchmark.
"""

import subprocess
import sys

NAMES = (
    "conv",
    "filter_gradient",
    "networks",
    "training",
    "products",
    "importing",
    "memory",
    "startup",
    "language",
    "editing",
    "algorithms",
    "compiled",
    "parfor",
    "scaling",
    "embedding",
    "csv_reading",
    "sql",
    "summaries",
    "sparse",
    "distributed",
)

chosen = [word.partition(":") for word in sys.argv[1:] or NAMES]
if unknown := {name for name, _, _ in chosen} - set(NAMES):
    sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")
for name, _, parts in chosen:
    print(f"## {name}\n", flush=True)
    code = f"from benchmarks.{name} import main; main({parts.split(',') if parts else ''})"
    subprocess.run([sys.executable, "-c", code], check=True)
