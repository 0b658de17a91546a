"""What all the code of one interpreter runs on."""

from typing import Any

from daphne_py.builtins.site import Context
from daphne_py.runtime.functions import CallStack
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import Progress


class Machine:
    def __init__(
        self,
        context: Context,
        stack: CallStack,
        profiler: Profiler | None,
        progress: Progress | None,
        jit: bool,
    ) -> None:
        self.context = context
        self.stack = stack
        self.profiler = profiler
        self.progress = progress
        self.jit = jit  # whether to fuse expressions and compile loops
        self.deferred: dict[Any, None] = {}  # operations that wait to be fused, oldest first
