"""Decides when blocks are computed, and which of them stay on the workers.

Row-wise steps wait until something needs their values, and then run in one task for each block.
So a chain of them reads its input once, and its temporaries never fill the workers' memory.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol
from weakref import WeakValueDictionary

import dask.config
import numpy as np
from dask.utils import parse_bytes, parse_timedelta

from daphne_kernels.distributed.blocks import Blocks, upstream
from daphne_kernels.distributed.checkpoint import cut_history
from daphne_kernels.distributed.cluster import Cluster
from daphne_kernels.distributed.graph import Graph
from daphne_kernels.distributed.tasks import as_claimed
from daphne_kernels.errors import KernelError, Refusal
from daphne_kernels.registry import Array
from daphne_kernels.system import memory

# These three bound what a loop piles up: steps that wait, old matrices that only they still need,
# and generations of tasks on the scheduler.
MOST_STEPS, MOST_PINNED, MOST_HISTORY = 32, 3, 16
_NARROW = 8  # a result this many times smaller than its input is cheap to keep
_GATHERED_AT_ONCE = 1 << 26


class Holder(Protocol):
    blocks: Blocks


class Engine:
    def __init__(self, client: Any) -> None:
        self.cluster = Cluster(client, _setting("patience", "60 s", parse_timedelta))
        self.threshold = int(_setting("threshold", "128 MiB", parse_bytes))
        self.block_bytes = int(_setting("block-size", "32 MiB", parse_bytes))
        self._holders: WeakValueDictionary[int, Holder] = WeakValueDictionary()

    def watch(self, holder: Holder) -> None:
        """For as long as `holder` lives, a script may ask for its blocks again."""
        self._holders[id(holder)] = holder

    def _in_use(self) -> dict[Blocks, None]:
        return {holder.blocks: None for holder in self._holders.values()}

    def put_off(self, blocks: Blocks) -> Blocks:
        """Leaves the blocks for later, unless too much is waiting behind them."""
        needed, in_use = upstream([blocks]), self._in_use()
        pinned = sum(1 for each in needed if each.futures and each not in in_use)
        if len(needed) > MOST_STEPS or pinned > MOST_PINNED:
            self.store([blocks])
        return blocks

    def store(self, wanted: Iterable[Blocks]) -> None:
        if missing := [each for each in wanted if not each.futures]:
            self._run(missing, None)

    def finish(self) -> None:
        """Computes all that has been put off. A constant is no work, however large."""
        self.store(each for each in self._in_use() if each.inputs)

    def reduce(self, partials: Blocks, combine: Callable[..., Any]) -> Any:
        """`combine(*partials)`, on the host. It must also take its own results."""
        return self._run([partials], combine)

    def require_way_home(self, shape: tuple[int, ...], size: int, copies: int = 1) -> None:
        needed = copies * size
        if needed > memory.UNCHECKED_BYTES and needed > (available := memory.available_bytes()):
            rearranged = " and rearrange it" * (copies > 1)
            raise Refusal(
                "too-large",
                f"would gather a {'x'.join(map(str, shape))} matrix of {memory.in_units(size)} "
                f"from the Dask workers{rearranged}, "
                f"but {memory.in_units(available)} is available here",
            )

    def gather(self, blocks: Blocks) -> Array:
        cuts = blocks.cuts
        self.require_way_home((cuts[-1], blocks.cols), blocks.nbytes)
        self.store([blocks])
        cells = np.empty((cuts[-1], blocks.cols), blocks.dtype)
        step = max(_GATHERED_AT_ONCE * len(blocks) // blocks.nbytes, 1)
        for first in range(0, len(blocks), step):
            some = self.cluster.gather(blocks.futures[first : first + step])
            for number, block in enumerate(some, first):
                block = as_claimed(block, blocks.shape_of(number), blocks.dtype)
                cells[cuts[number] : cuts[number + 1]] = block
        return cells

    def _run(self, roots: list[Blocks], combine: Callable[..., Any] | None) -> Any:
        # What lies behind an excerpt is computed only in part, which is no reason to keep it all.
        waiting = [each for each in upstream(roots, past_excerpts=False) if not each.futures]
        in_use = self._in_use()
        staged = [e for e in waiting if e in roots or (e in in_use and _is_worth_keeping(e))]
        kept = staged[:-1] if combine else staged
        graph = Graph(staged)
        keys = [key for each in kept for key in graph.keys[each]]
        if combine:
            keys.append(graph.combined(graph.keys[roots[0]], combine))
        futures = self.cluster.computed(graph.tasks, keys)
        result = self.cluster.gather(futures[-1:])[0] if combine else None
        for each in waiting:
            each.was_computed = True
        for each in kept:
            history = {object()}.union(*(source.history for source in upstream([each])))
            each.hold(futures[: len(each)], history)
            del futures[: len(each)]
        for each in kept:
            if len(each.history) > MOST_HISTORY:
                cut_history(self.cluster, each)
        return result


def _is_worth_keeping(blocks: Blocks) -> bool:
    """A large matrix is kept once it is needed a second time. Most are not."""
    sources = [each.nbytes for each in upstream([blocks]) if each.futures]
    if blocks.was_computed:
        return bool(blocks.inputs)
    return _NARROW * blocks.nbytes <= max(sources, default=-1)


def _setting(name: str, default: str, parse: Callable[[Any], float]) -> float:
    value = dask.config.get(f"daphpy.{name}", default)
    try:
        if (number := parse(value)) >= 1:
            return number
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError):
        pass
    message = f"Dask's setting daphpy.{name} must be at least 1, such as `{default}`, not `{value}`"
    raise KernelError("option", message)
