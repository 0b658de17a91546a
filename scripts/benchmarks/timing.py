"""Times contenders in alternating rounds, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

# Idle BLAS and OpenMP threads spin for up to about this long, and would slow the next contender.
PAUSE_SECONDS = 0.15


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    pause: float = PAUSE_SECONDS,
    turn: float = 0.05,
) -> dict[str, float]:
    """Each contender's median seconds per call, over rounds in which they take turns.

    A turn follows a pause and lasts at least `turn` seconds; it counts as its median call.
    """
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, action in contenders.items():
            time.sleep(pause)
            end = time.perf_counter() + turn
            calls = [seconds(action)]
            while time.perf_counter() < end:
                calls.append(seconds(action))
            turns[name].append(statistics.median(calls))
    return {name: statistics.median(times) for name, times in turns.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)
    print()


def _print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
