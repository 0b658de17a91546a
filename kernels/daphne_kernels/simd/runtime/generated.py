"""From a plan to running machine code, by way of the caches.

A plan is a value that holds all that its code depends on, its `unit` included. Its generator is the
function `generate` in the module beside its own: `generator.py` for `plan.py`, `x_generator.py` for
`x_plan.py`. That module, like LLVM, is imported only if the disk cache does not have the code.
"""

import ctypes
import functools
import hashlib
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import daphne_kernels
from daphne_kernels import compile_time
from daphne_kernels.registry import Array
from daphne_kernels.simd.runtime import loader, tasks
from daphne_kernels.simd.units import VectorUnit, runnable
from daphne_kernels.system import cache

LOADED_KERNELS = 512

AnyPlan = TypeVar("AnyPlan")


class Task(NamedTuple):
    """What each task of a plan needs. A plan that needs any of it has a method `task`."""

    per_image: int = 1  # how many there are, for an image or for the images that share a patch
    work: float = 0
    scratch_bytes: int = 0
    grain: int = 1  # so many tasks in a row share packed data, and should go to one thread
    tables: tuple[Array, ...] = ()  # of integers, to be passed among the arguments


@compile_time.counted()
def link(code: bytes, arity: int, unit: VectorUnit) -> Callable[..., int]:
    """Object code as a function of 64-bit integers, which runs without the GIL."""
    linked = loader.link(code, tasks.ENTRY)
    if linked is None:
        from daphne_kernels.simd.runtime import compiler

        linked = compiler.link(code, tasks.ENTRY, unit)
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(linked[0])
    function.memory = linked[1]  # the code lives as long as this does
    return cast(Callable[..., int], function)


class GeneratedKernel(Generic[AnyPlan]):
    """A plan and its code, which is loaded or compiled when it is first needed."""

    def __init__(self, plan: AnyPlan) -> None:
        self.plan = plan
        self.unit: VectorUnit = cast(Any, plan).unit
        self.task: Task = plan.task() if hasattr(plan, "task") else Task()
        self._function: Callable[..., int] | None = None

    def source(self) -> str:
        """In LLVM's IR."""
        return str(self._generate())

    def function(self, before_compiling: Callable[[], None] = lambda: None) -> Callable[..., int]:
        """`before_compiling` is called if the cache lacks the code, and may refuse by raising."""
        if self._function is None:
            return self._load(lambda: self._compile(before_compiling))
        return self._function

    def _load(self, build: Callable[[], tuple[bytes, int]]) -> Callable[..., int]:
        code, arity = _cached(repr(self.plan), build)
        self._function = link(code, arity, self.unit)
        return self._function

    def launch(
        self, arguments: Sequence[Array | int], count: int, work: float = 0, first: int = 0
    ) -> None:
        """Do `count` tasks, numbered from `first`. `work` is their total, if the plan has none.

        The arguments are the named tuple that the generator reads. The code checks none of them.
        """
        task = self.task
        if count:
            work = max(work or count * task.work, 1)
            sizes = count, work, task.scratch_bytes, task.grain, first
            tasks.run(self.function(), arguments, *sizes, meeting)

    def _generate(self) -> Any:
        generator = type(self.plan).__module__.removesuffix("plan") + "generator"
        return importlib.import_module(generator).generate(self.plan)

    def _compile(self, before: Callable[[], None]) -> tuple[bytes, int]:
        before()
        from daphne_kernels.simd.runtime import compiler

        code = self._generate()
        return compiler.object_code(str(code), self.unit), code.arity


class _StandbyPlan(NamedTuple):
    unit: VectorUnit


class _StandbyKernel(GeneratedKernel[_StandbyPlan]):
    def _generate(self) -> Any:
        return importlib.import_module("daphne_kernels.simd.codegen.standby").generate(self.unit)


@functools.cache
def meeting() -> Callable[..., int]:
    """For `tasks.share`. It has no vectors, so the narrowest unit will do."""
    return _StandbyKernel(_StandbyPlan(runnable()[-1])).function()


@compile_time.counted()
def compile_together(kernels: Iterable[GeneratedKernel[Any]]) -> None:
    """Compiles in parallel those that the cache lacks, if there are several."""
    unloaded = {repr(each.plan): each for each in dict.fromkeys(kernels) if not each._function}
    missing = [each for key, each in unloaded.items() if not cache.holds(_full_key(key))]
    if len(missing) < 2:
        return
    from daphne_kernels.simd.runtime import parallel

    arities = []

    def sources() -> Iterator[tuple[str, VectorUnit]]:
        for kernel in missing:
            code = kernel._generate()
            arities.append(code.arity)
            yield str(code), kernel.unit

    for kernel, code, arity in zip(missing, parallel.object_codes(sources()), arities, strict=True):
        kernel._load(lambda: (code, arity))  # noqa: B023


# For plans that take no search.
for_plan = functools.lru_cache(maxsize=LOADED_KERNELS, typed=True)(GeneratedKernel)


@functools.lru_cache(maxsize=LOADED_KERNELS)
def planned(choose: Callable[..., object], *request: Hashable) -> Any:
    """The `GeneratedKernel` of the plan that `choose(*request)` gives, or None if it gives none.

    The plan is cached on disk too, so a warm start searches for nothing.
    """
    plan = _cached(f"{choose.__module__}.{choose.__name__}{request}", lambda: choose(*request))
    return None if plan is None else GeneratedKernel(plan)


@compile_time.counted()
def _cached(key: str, build: Callable[[], object]) -> Any:
    return pickle.loads(cache.cached(_full_key(key), lambda: pickle.dumps(build())))


def _full_key(key: str) -> str:
    return f"{key} {_versions()}"


@functools.cache
def _versions() -> str:
    """What plans and code depend on besides their key. Any file of this package may have a say."""
    import llvmlite

    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(daphne_kernels.__path__[0])):
        for name in sorted(names):
            if name.endswith(".py"):
                digest.update(Path(folder, name).read_bytes())
    return f"{sys.platform} {sys.version_info[:2]} {llvmlite.__version__} {digest.hexdigest()}"
