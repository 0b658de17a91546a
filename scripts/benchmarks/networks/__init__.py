"""Whole networks from scripts/networks, in f32 with random weights.

Name parts to run only those. resnet1, resnet16 and lenet race eager PyTorch, `grad` races a
backward pass written by hand, and `memory` compares the peaks of a training step with PyTorch's.
With `profile` among them, the `--profile` table of each network is printed instead of its race.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from benchmarks import conv_peers, timing
from benchmarks.networks import lenet, resnet, training_memory
from benchmarks.networks.contest import WARM_UP_SECONDS, Contest


def main(only: Collection[str] = ()) -> None:
    networks: dict[str, Callable[[bool], Contest]] = {
        "resnet1": partial(resnet.inference, 1),
        "resnet16": partial(resnet.inference, 16),
        "lenet": lenet.training,
    }
    parts = [*networks, "grad", "memory"]
    parts = [part for part in parts if part in only] or parts
    chosen = [build for name, build in networks.items() if name in parts]
    if chosen and not conv_peers.installed("torch"):
        print("PyTorch is not installed, so the networks have no peer and are left out.\n")
    elif "profile" in only:
        for build in chosen:
            _profile(build(True))
    elif chosen:
        rows = (row for build in chosen for row in _rows(build(False)))
        timing.print_table(("Work", "daphpy, ms", "PyTorch, ms", "Its layout", "Speed-up"), rows)
    if "grad" in parts:
        header = "Work", "`valueAndGrad`, ms", "By hand, ms", "Speed-up"
        timing.print_table(header, [lenet.against_by_hand()])
    if "memory" in parts and conv_peers.installed("torch"):
        training_memory.main()


def _rows(contest: Contest) -> Iterator[tuple[str, ...]]:
    timing.medians({"warm-up": contest.ours}, rounds=1, turn=WARM_UP_SECONDS)
    peers = {f"{row} {name}": run for row, its in contest.rows.items() for name, run in its.items()}
    times = timing.medians({"ours": contest.ours, **peers}, turn=0.2)
    for row, layouts in contest.rows.items():
        best, layout = min((times[f"{row} {layout}"], layout) for layout in layouts)
        milliseconds = (f"{seconds * 1e3:.2f}" for seconds in (times["ours"], best))
        yield (row, *milliseconds, layout, f"{best / times['ours']:.2f}x")


def _profile(contest: Contest) -> None:
    """Over enough calls that compiling, in the first few, hardly shows."""
    timing.medians({"ours": contest.ours}, rounds=1, turn=3 * WARM_UP_SECONDS)
    print(contest.interpreter.profile_report())
