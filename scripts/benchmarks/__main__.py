"""`make bench`: every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "conv",
    "filter_gradient",
    "networks",
    "products",
    "memory",
    "startup",
    "language",
    "algorithms",
    "compiled",
    "scaling",
    "embedding",
    "csv_reading",
    "sql",
    "sparse",
    "distributed",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")
for name in sys.argv[1:] or NAMES:
    print(f"## {name}\n", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    subprocess.run([sys.executable, "-c", code], check=True)
