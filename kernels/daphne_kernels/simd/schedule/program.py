"""A finished schedule, which runs on any arrays of the layouts that it was made for."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count, groupby, repeat
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from daphne_kernels.fusion import Fault
from daphne_kernels.registry import Array
from daphne_kernels.rounding import round_up
from daphne_kernels.simd.runtime.generated import compile_together
from daphne_kernels.simd.runtime.tasks import address
from daphne_kernels.simd.schedule import arena
from daphne_kernels.simd.schedule.places import Buffer, Home
from daphne_kernels.simd.schedule.sequence import LaunchSequence
from daphne_kernels.simd.schedule.steps import Derivation, HostCall, Launch
from daphne_kernels.system import buffers, memory
from daphne_kernels.system.keeper import Keeper, keep, recall
from daphne_kernels.system.machine import LINE_BYTES

_BYTE = np.dtype(np.uint8)


class Binding(NamedTuple):
    """A program's homes by number, with what is known of them before it runs."""

    arrays: list[Any]
    addresses: Array
    keepers: dict[int, Keeper]
    waiting: list[Derivation]  # for a given that is still missing


class Program:
    """It holds no memory between runs, and several threads may run it at once."""

    def __init__(
        self,
        givens: Sequence[Buffer],
        derivations: Sequence[Derivation],
        steps: Sequence[Launch | HostCall],
        results: Sequence[Buffer],
        fault: Buffer | None,
        by_label: bool = False,
    ) -> None:
        self.results = results
        lifetimes: dict[Home, tuple[int, int]] = {}
        used = [step.buffers for step in steps]
        for at, own in enumerate(used):
            for each in own:
                lifetimes[each.home] = lifetimes.get(each.home, (at,))[0], at
        sources = (source for each in derivations for source in (*each.sources, each.result))
        homes = [each.home for each in (*givens, *sources, *results)] + list(lifetimes)
        self.numbers = {home: at for at, home in enumerate(dict.fromkeys(homes))}
        # What Python sees gets an array of its own, since Python may keep a view of it.
        seen = {b.home for step in steps if type(step) is HostCall for b in step.buffers}
        seen |= {each.home for each in results}
        flags = [home for home in lifetimes if home.kind == "flag"]
        inside = {
            h: life for h, life in lifetimes.items() if h.kind == "temporary" and h not in seen
        }
        places, size = arena.offsets(inside)
        places |= {home: size + 8 * at for at, home in enumerate(flags)}
        self.flags = slice(size, size + 8 * len(flags))
        self.fault = places.get(fault.home) if fault else None
        self.in_arena = np.array([home in places for home in self.numbers], np.int64)
        arrays = [home.array for home in self.numbers]
        addresses = [
            places.get(h, 0) if h.array is None else address(h.array) for h in self.numbers
        ]
        keepers: dict[int, Keeper] = {
            at: {} for home, at in self.numbers.items() if home.is_kept and home.kind == "constant"
        }
        self._unbound = Binding(arrays, np.array(addresses, np.int64), keepers, list(derivations))
        # The givens with which something is kept.
        self.keeping = {self.numbers[each.sources[0].home] for each in derivations}
        compile_together(step.kernel for step in steps if type(step) is Launch)
        self.stages = self._stages(steps, used, seen, lifetimes, by_label)

    def _stages(
        self,
        steps: Sequence[Launch | HostCall],
        used: Sequence[list[Buffer]],
        seen: set[Home],
        lifetimes: dict[Home, tuple[int, int]],
        by_label: bool,
    ) -> list[tuple[list[Home], LaunchSequence | HostCall, list[int]]]:
        """Each with the homes to allocate before it, and the numbers of those to free after it."""
        stages, at, kept = [], 0, {each.home for each in self.results}

        def stage_of(step: Launch | HostCall) -> object:
            return by_label and step.label if type(step) is Launch else id(step)

        for _, group in groupby(steps, stage_of):
            members: list[Any] = list(group)
            first, at = at, at + len(members)
            own = seen.intersection(each.home for step in used[first:at] for each in step)
            new = [h for h in own if h.kind == "temporary" and lifetimes[h][0] >= first]
            spent = [self.numbers[h] for h in own if lifetimes[h][1] < at and h not in kept]
            work = (
                LaunchSequence(members, self.numbers) if type(members[0]) is Launch else members[0]
            )
            stages.append((new, work, spent))
        return stages

    def run(self, givens: Sequence[Array], keepers: Sequence[Keeper | None] = ()) -> list[Array]:
        """Each kept given has a keeper. Raises `Fault` if a kernel has set that flag."""
        return self.finish(self.bind(zip(count(), givens, chain(keepers, repeat(None)))))

    def bind(
        self, givens: Iterable[tuple[int, Array, Keeper | None]], earlier: Binding | None = None
    ) -> Binding:
        """Takes some more givens, each with its position, and derives what they suffice for."""
        arrays, addresses, keepers, waiting = earlier or self._unbound
        binding = Binding([*arrays], addresses.copy(), keepers.copy() if waiting else keepers, [])
        for at, array, keeper in givens:
            binding.arrays[at], binding.addresses[at] = array, address(array)
            if waiting and keeper is not None:
                binding.keepers[at] = keeper
        for derivation in waiting:
            self._derive(derivation, binding)
        return binding

    def finish(
        self, binding: Binding, on_step: Callable[[Any, float], None] | None = None
    ) -> list[Array]:
        """Runs on a binding of all givens, which it uses up. `on_step` gets labels and seconds."""
        arrays: list[Any] = binding.arrays
        addresses, numbers = binding.addresses, self.numbers
        if self.flags.stop:
            memory.require(self.flags.stop, "a function's intermediate results")
            block = buffers.empty((_coarse(self.flags.stop + LINE_BYTES),), _BYTE)
            block = block[-(start := address(block)) % LINE_BYTES :]
            block[self.flags] = 0
            addresses += self.in_arena * (start + -start % LINE_BYTES)
            arrays.append(block)

        def settle(home: Home, array: Array) -> None:
            arrays[numbers[home]], addresses[numbers[home]] = array, address(array)

        for new, work, spent in self.stages:
            began = perf_counter() if on_step else 0
            for home in new:
                memory.require(home.size, "a result")
                settle(home, buffers.empty((home.size,), _BYTE))
            if isinstance(work, LaunchSequence):
                work.run(addresses, arrays)
                if self.fault is not None and block[self.fault : self.fault + 8].any():
                    raise Fault
            else:
                self._call(work, arrays, settle)
            for number in spent:
                arrays[number] = None
            if on_step:
                on_step(work.label, perf_counter() - began)
        return [each.view_of(arrays[numbers[each.home]]) for each in self.results]

    def _call(
        self, call: HostCall, arrays: list[Any], settle: Callable[[Home, Array], None]
    ) -> None:
        found = call.function(
            *(
                e.view_of(arrays[self.numbers[e.home]]) if type(e) is Buffer else e
                for e in call.arguments
            )
        )
        for result, array in zip(
            call.results, found if len(call.results) != 1 else [found], strict=True
        ):
            # Generated code trusts the layout.
            settle(result.home, np.asarray(array, result.dtype, order="C").reshape(result.shape))

    def _derive(self, derivation: Derivation, binding: Binding) -> None:
        key, sources, program, result = derivation
        places = [self.numbers[each.home] for each in sources]
        memories = [binding.arrays[at] for at in places]
        if any(each is None for each in memories):
            binding.waiting.append(derivation)
            return
        own = self.numbers[result.home]
        keeper = binding.keepers[own] = binding.keepers[places[0]]
        if (kept := recall(keeper, key, memories)) is None:
            views = [each.view_of(array) for each, array in zip(sources, memories, strict=True)]
            kept = keep(keeper, key, memories, _on_a_line(program.run(views)[0]))
        binding.arrays[own], binding.addresses[own] = kept, address(kept)


def _coarse(size: int) -> int:
    """So that programs for similar sizes reuse one block, since new pages are slow to touch."""
    return round_up(size, 1 << max(size.bit_length() - 2, 0))


def _on_a_line(array: Array) -> Array:
    """Small arrays may start anywhere, and vectors that straddle cache lines load slowly."""
    if not array.flags.c_contiguous or address(array) % LINE_BYTES == 0:
        return array
    block = np.empty(array.nbytes + LINE_BYTES, _BYTE)
    copy: Array = np.ndarray(array.shape, array.dtype, block, -address(block) % LINE_BYTES)
    copy[...] = array
    return copy
