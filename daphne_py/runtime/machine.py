"""What all the code of one interpreter runs on."""

from dataclasses import dataclass, field
from typing import Any

from daphne_py.builtins.site import Context
from daphne_py.runtime.functions import CallStack
from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.progress import Progress


@dataclass
class Machine:
    context: Context
    stack: CallStack
    profiler: Profiler | None
    progress: Progress | None
    jit: bool  # whether to fuse expressions and compile loops
    deferred: dict[Any, None] = field(default_factory=dict)  # waiting to be fused, oldest first
