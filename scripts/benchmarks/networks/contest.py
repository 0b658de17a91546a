"""What the benchmarks of networks share."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import daphne_py as dp
from daphne_kernels.registry import Array
from daphne_kernels.system import threads

_FOLDERS = [str(Path(__file__).parents[2] / "networks"), str(Path(__file__).parent)]
_TOLERANCE = 1e-4  # the errors of some twenty layers add up
WARM_UP_SECONDS = 3.0  # some kernels are compiled only once they have work enough

Action = Callable[[], Any]


class Contest(NamedTuple):
    interpreter: dp.Interpreter
    ours: Action
    rows: Mapping[str, Mapping[str, Action]]  # each row's peers, of which the fastest counts


def importing(*names: str, profile: bool = False) -> dp.Interpreter:
    paths = {"default_dirs": _FOLDERS}
    interpreter = dp.Interpreter(profile=profile, import_paths=paths, shaped=True)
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


def compare(what: str, ours: Array, theirs: Array) -> None:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
    if not error <= _TOLERANCE:
        raise SystemExit(f"{what}: the result differs from its peer's by {error:.1e}")
