"""What it costs that matrix products run on daphpy's threads, with those of BLAS asleep."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import daphne_py as dp
from benchmarks import timing

Action = Callable[[], object]


def main() -> None:
    header = "Script", "ms", "Its two parts, each on its own, ms", "Speed-up"
    timing.print_table(header, _alternating())
    timing.print_table(("Product", "daphpy, ms", "NumPy, ms", "Speed-up"), _products())


def _alternating() -> Iterator[tuple[str, ...]]:
    """A speed-up below 1 means that the threads of one part are in the way of the other."""
    normal = np.random.default_rng(4).standard_normal
    it = dp.Interpreter()
    for name, shape in (("X", (16, 64 * 28 * 28)), ("W", (64, 64 * 3 * 3)), ("A", (512, 512))):
        it[name] = normal(shape, np.float32)
    convolve = partial(it.run, "Y, P, Q = conv2d(X, W, 16, 64, 28, 28, 3, 3, 1, 1, 1, 1);")
    for name, multiply in (
        ("`conv2d` and `@` in turn", partial(it.run, "B = A @ A;")),
        ("The same with NumPy's `@`, on BLAS's threads", partial(np.matmul, it["A"], it["A"])),
    ):
        parts: dict[str, Action] = {"convolve": convolve, "multiply": multiply}
        times = timing.medians({"both": partial(_in_turn, convolve, multiply), **parts}, turn=0.2)
        both, apart = times["both"], times["convolve"] + times["multiply"]
        yield name, f"{both * 1e3:.2f}", f"{apart * 1e3:.2f}", f"{apart / both:.2f}x"


def _in_turn(*actions: Action) -> None:
    for action in actions:
        action()


def _products() -> Iterator[tuple[str, ...]]:
    """What keeping BLAS's threads asleep costs a script that only multiplies."""
    normal = np.random.default_rng(5).standard_normal
    it = dp.Interpreter()
    sizes = (1500, 1500, 1500), (256, 256, 256), (1500, 1500, 1), (1, 768, 3072)
    for rows, inner, columns in sizes:
        left, right = it["A"], it["B"] = normal((rows, inner)), normal((inner, columns))
        peer = partial(np.matmul, left, right)
        times = timing.medians({"ours": partial(it.eval, "A @ B"), "NumPy": peer})
        yield (
            f"{rows}x{inner} `@` {inner}x{columns}, f64",
            *(f"{seconds * 1e3:.2f}" for seconds in times.values()),
            f"{times['NumPy'] / times['ours']:.2f}x",
        )


if __name__ == "__main__":
    main()
