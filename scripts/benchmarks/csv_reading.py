"""`readMatrix` on a tall and a wide CSV file, against NumPy's and Arrow's readers."""

import json
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

import daphne_py
from benchmarks import timing
from daphne_kernels.registry import Array

SHAPES = ((1_000_000, 50), (500, 10_240))
COPIES = 10  # of a random block, which is quicker to write than a whole file


def main() -> None:
    header = ("File", ".meta", "Ours, s", "loadtxt, s", "pyarrow.csv, s", "Speed-up")
    rows = (row for shape in SHAPES for row in _rows(shape))
    timing.print_table((*header, "Memory / result"), rows)


def _rows(shape: tuple[int, int]) -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        short, described, bare = (Path(folder, f"{name}.csv") for name in "abc")
        block = np.random.default_rng(0).standard_normal((shape[0] // COPIES, shape[1])).round(6)
        daphne_py.run("write(X, $path);", inputs={"X": block}, args={"path": str(short)})
        for read in (_ours, _loadtxt, _arrow):
            np.testing.assert_array_equal(read(short), block, strict=True)
        described.write_bytes(short.read_bytes() * COPIES)
        fields = {"numRows": shape[0], "numCols": shape[1], "valueType": "f64"}
        Path(f"{described}.meta").write_text(json.dumps(fields))
        bare.hardlink_to(described)
        extra = {}
        for meta, path in (("yes", described), ("no", bare)):
            # A spawned process would count its parent's peak as its own.
            with multiprocessing.get_context("forkserver").Pool(1) as fresh:
                extra[meta], is_right = fresh.apply(_extra_memory, (path, short))
            assert is_right
        contenders: dict[str, Callable[[], Array]] = {
            "yes": lambda: _ours(described),
            "no": lambda: _ours(bare),
            "loadtxt": lambda: _loadtxt(bare),
            "arrow": lambda: _arrow(bare),
        }
        times = timing.medians(contenders, rounds=3)
        peers = times["loadtxt"], times["arrow"]
        for meta in extra:
            figures = (times[meta], *peers, min(peers) / times[meta], extra[meta])
            yield f"{shape[0]:,} x {shape[1]:,}", meta, *(f"{each:.2f}" for each in figures)


def _ours(path: Path) -> Array:
    cells: Array = daphne_py.run("X = readMatrix($path);", args={"path": str(path)})["X"]
    return cells


def _loadtxt(path: Path) -> Array:
    return np.loadtxt(path, delimiter=",")


def _arrow(path: Path) -> Array:
    from pyarrow import csv

    # Larger blocks than Arrow's default make it several times faster on a wide file.
    options = csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 24)
    batches = csv.read_csv(path, options).to_batches()
    return np.concatenate([np.asarray(batch.to_tensor()) for batch in batches])


def _extra_memory(path: Path, short: Path) -> tuple[float, bool]:
    """The peak beyond an idle interpreter, over the result; and whether the result is right."""
    daphne_py.Interpreter().run("x = 1;")
    idle = psutil.Process().memory_info().rss
    cells = _ours(path)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    block = _ours(short)
    return (peak - idle) / cells.nbytes, bool((cells.reshape(COPIES, *block.shape) == block).all())


if __name__ == "__main__":
    main()
