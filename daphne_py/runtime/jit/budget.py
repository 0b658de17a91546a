"""What native code costs to make, in the evaluator's units of work, and whether it is affordable.

Work that the code is sure to save can be spent in full. Of other work only a share can, since the
loop may end at once. That share bounds how much slower compiling can make a script.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from daphne_py.runtime.machine import Machine

if TYPE_CHECKING:
    from daphne_py.runtime.jit.assembler import Assembler
    from daphne_py.runtime.jit.native import Native

Code = TypeVar("Code", bound="Native")

DONE_PER_SPENT = 3
_TRANSLATOR_WORK, _LLVM_WORK = 300_000, 450_000  # of loading each
_ATTEMPT_WORK = 30_000  # of translating an empty loop and looking for its code in the cache
_LEAST_STAKE = 110_000  # an attempt with less would seldom get through the body
_MOST_VARIANTS = 16
_MOST_TRANSLATIONS = 12


def available(done: int, ahead: int) -> int:
    return done // DONE_PER_SPENT + ahead


class Variants(Generic[Code]):
    """The native code of one loop or `map`, for each combination of types that it has met."""

    def __init__(self, what: str, machine: Machine) -> None:
        self.what = what
        self.meter = machine.stack.meter
        self.profiler = machine.profiler
        self.compiled: dict[Hashable, Code | None] = {}  # None where it cannot be
        self._least_budget = 0  # as far as earlier attempts have shown

    def _loading_work(self) -> int:
        return 0 if self.meter.has_translated else _TRANSLATOR_WORK

    def can_afford(self, done: int, ahead: int) -> bool:
        """A translation may come to nothing, so it gets only a share of the work ahead too."""
        can_translate = available(done + ahead, 0) >= self._loading_work() + _LEAST_STAKE
        return can_translate and available(done, ahead) >= self._least_budget

    def current(self, key: Hashable) -> Code | None:
        """Code is forgotten once a function in it has been defined anew."""
        if (code := self.compiled.get(key)) and not code.is_current():
            del self.compiled[key]
            return None
        return code

    def add(
        self, key: Hashable, translate: Callable[["Assembler"], Code], done: int, ahead: int
    ) -> Code | None:
        """Compiles a variant if it is new and affordable, and charges the meter."""
        is_new = key not in self.compiled and len(self.compiled) < _MOST_VARIANTS
        if is_new and self.can_afford(done, ahead):
            spent = self._compile(key, translate, done, ahead)
            saved = ahead if self.compiled.get(key) else 0
            self.meter.work -= DONE_PER_SPENT * max(0, spent - saved)
        return self.compiled.get(key)

    def _compile(
        self, key: Hashable, translate: Callable[["Assembler"], Code], done: int, ahead: int
    ) -> int:
        """Gives the work that it took."""
        from daphne_py.runtime.jit import assembler, values

        meter, budget = self.meter, available(done, ahead)
        spent = _ATTEMPT_WORK + (loading := self._loading_work())
        meter.has_translated, self._least_budget = True, 2 * (budget - loading)

        def pay_for_llvm() -> None:
            nonlocal spent
            work = asm.compile_work + (0 if meter.has_compiled else _LLVM_WORK)
            if (total := spent + asm.translation_work + work) > budget:
                self._least_budget = total - loading
                raise assembler.OverBudget
            meter.has_compiled, spent = True, spent + work

        feedback, note = assembler.TypeFeedback(), "compiled"
        for attempts_left in reversed(range(_MOST_TRANSLATIONS)):
            asm = assembler.Assembler(feedback, available(done + ahead, 0) - spent)
            try:
                (code := translate(asm)).link(pay_for_llvm)
                self.compiled[key], self._least_budget = code, 0
            except assembler.OverBudget:
                note = "not compiled: it has not run long enough for its size"
            except values.Unsupported as reason:
                if isinstance(reason, assembler.Retry) and attempts_left:
                    continue
                self.compiled[key], self._least_budget, note = None, 0, f"not compiled: {reason}"
            finally:
                spent += asm.translation_work
            break
        if self.profiler:
            self.profiler.note(f"{self.what} {note}")
        return spent
