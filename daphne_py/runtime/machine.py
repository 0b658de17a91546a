"""What all the code of one interpreter runs on."""

from dataclasses import dataclass, field
from typing import Any

from daphne_py.builtins.site import Context, Executor
from daphne_py.runtime.functions import CallStack
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import Progress
from daphne_py.runtime.replay import Replays


def _chainer() -> Executor:
    from daphne_py.graph.chains import Chainer

    return Chainer()


@dataclass
class Machine:
    context: Context
    stack: CallStack
    profiler: Profiler | None
    progress: Progress | None
    jit: bool  # whether to fuse expressions, compile loops and replay networks
    deferred: dict[Any, None] = field(default_factory=dict)  # waiting to be fused, oldest first
    workers: Any = None  # of `parfor`, once a loop has asked for them
    in_parfor: bool = False  # whether one that may go to workers is running
    unshared_seconds: float = 0.0  # spent in those that were each too short to start workers

    def __post_init__(self) -> None:
        if self.jit:
            self.context.chainer = _chainer
            self.stack.replays = Replays(self.context, self.profiler)
