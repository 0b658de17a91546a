"""What the benchmarks of networks share."""

import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

import daphne_py as dp
from benchmarks import timing
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

_FOLDERS = [str(Path(__file__).parents[2] / "networks"), str(Path(__file__).parent)]
_TOLERANCE = 1e-4  # the errors of some twenty layers add up
WARM_UP_SECONDS = 3.0  # some kernels are compiled only once they have work enough

Action = Callable[[], Any]
Result = TypeVar("Result")


class Contest(NamedTuple):
    interpreter: dp.Interpreter
    ours: Action
    rows: Mapping[str, Mapping[str, Action]]  # each row's peers, of which the fastest counts


def importing(*names: str, **options: Any) -> dp.Interpreter:
    paths = {"default_dirs": _FOLDERS}
    interpreter = dp.Interpreter(import_paths=paths, shaped=True, **options)
    interpreter.run("".join(f'import "{name}.daph";' for name in names))
    return interpreter


def layouts() -> dict[str, Callable[[Array], Any]]:
    """For each of PyTorch's layouts, a function that copies an array into it."""
    import torch

    torch.set_num_threads(threads.count())

    def tensor(layout: Any, array: Array) -> Any:
        return torch.from_numpy(array).clone(
            memory_format=layout if array.ndim == 4 else torch.contiguous_format
        )

    return {
        "contiguous": partial(tensor, torch.contiguous_format),
        "channels-last": partial(tensor, torch.channels_last),
    }


def compare(what: str, ours: Array, theirs: Array, tolerance: float = _TOLERANCE) -> float:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
    if not error <= tolerance:
        raise SystemExit(f"{what}: the result differs from its peer's by {error:.1e}")
    return float(error)


def in_fresh_process(measure: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(measure, *arguments).result()


def race_pytorch(*builders: Callable[[bool], Contest], profile: bool = False) -> None:
    """Prints the table, or with `profile` each contest's profile."""
    if profile:
        for build in builders:
            contest = build(True)
            print_profile(contest.interpreter, contest.ours)
    else:
        rows = (row for build in builders for row in _rows(build(False)))
        timing.print_table(("Work", "daphpy, ms", "PyTorch, ms", "Its layout", "Speed-up"), rows)


def _rows(contest: Contest) -> Iterator[tuple[str, ...]]:
    timing.medians({"warm-up": contest.ours}, rounds=1, turn=WARM_UP_SECONDS)
    peers = {f"{row} {name}": run for row, its in contest.rows.items() for name, run in its.items()}
    times = timing.medians({"ours": contest.ours, **peers}, turn=0.2)
    for row, its in contest.rows.items():
        best, layout = min((times[f"{row} {layout}"], layout) for layout in its)
        milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (times["ours"], best))
        yield (row, *milliseconds, layout, f"{best / times['ours']:.2f}x")


def print_profile(interpreter: dp.Interpreter, action: Action) -> None:
    """Over enough calls that the first hardly shows."""
    action()
    timing.medians({"ours": action}, rounds=1, turn=WARM_UP_SECONDS)
    print(interpreter.profile_report(rows=30))
