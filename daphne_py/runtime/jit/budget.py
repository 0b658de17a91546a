"""What native code costs to make, in the evaluator's units of work, and whether it is affordable.

Work that the code is sure to save can be spent in full. Of work that is already done only a share
can, since the loop may end at once. That share bounds how much slower compiling can make a script.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from daphne_py.runtime.profiler import Profiler
from daphne_py.runtime.work import Meter

if TYPE_CHECKING:
    from daphne_py.runtime.jit.assembler import Assembler
    from daphne_py.runtime.jit.native import Native

Code = TypeVar("Code", bound="Native")

DONE_PER_SPENT = 3
_LOADING_WORK = 1_100_000  # of the translator and LLVM
_MODULE_WORK = 150_000  # of compiling an empty program
_WORK_PER_SIZE = 500  # the least that code takes to compile, over what it takes to run
_TRANSLATION_SHARE = 4  # an attempt that stops short of LLVM is charged this fraction
_MOST_VARIANTS = 16
_MOST_TRANSLATIONS = 12


def available(done: int, ahead: int) -> int:
    return done // DONE_PER_SPENT + ahead


class Variants(Generic[Code]):
    """The native code of one loop or `map`, for each combination of types that it has met."""

    def __init__(self, what: str, meter: Meter, profiler: Profiler | None, size: int) -> None:
        """`size` is the work of running each statement once."""
        self.what = what
        self.meter = meter
        self.profiler = profiler
        self.compiled: dict[Hashable, Code | None] = {}  # None where it cannot be
        self._least_budget = size * _WORK_PER_SIZE  # for an attempt to be worth making

    def _fixed_work(self) -> int:
        return _MODULE_WORK + (0 if self.meter.has_compiled else _LOADING_WORK)

    def can_afford(self, budget: int) -> bool:
        return budget >= self._fixed_work() + self._least_budget

    def get(
        self, key: Hashable, translate: Callable[["Assembler"], Code], done: int, ahead: int
    ) -> Code | None:
        """Compiles it if need be and if that is affordable, and charges the meter."""
        code = self.compiled.get(key)
        if code and not code.is_current():
            del self.compiled[key]
        is_new = key not in self.compiled and len(self.compiled) < _MOST_VARIANTS
        if is_new and self.can_afford(budget := available(done, ahead)):
            spent = self._compile(key, translate, budget - self._fixed_work())
            saved = ahead if self.compiled.get(key) else 0
            self.meter.work -= DONE_PER_SPENT * max(0, spent - saved)
        return self.compiled.get(key)

    def _compile(self, key: Hashable, translate: Callable[["Assembler"], Code], budget: int) -> int:
        """Gives the work that it took."""
        from daphne_py.runtime.jit import assembler

        feedback, spent, note = assembler.TypeFeedback(), 0, ""
        for attempts_left in reversed(range(_MOST_TRANSLATIONS)):
            asm = assembler.Assembler(feedback, budget - spent)
            try:
                self.compiled[key], note = translate(asm), "compiled"
            except assembler.Unsupported as reason:
                spent += asm.plain_work // _TRANSLATION_SHARE
                note = f"not compiled: {reason}"
                if isinstance(reason, assembler.Retry) and attempts_left:
                    continue
                if isinstance(reason, assembler.OverBudget):
                    self._least_budget = 2 * budget
                else:
                    self.compiled[key] = None
            else:
                spent += self._fixed_work() + asm.compile_work
                self.meter.has_compiled, self._least_budget = True, asm.compile_work
            break
        if self.profiler:
            self.profiler.note(f"{self.what} {note}")
        return spent
