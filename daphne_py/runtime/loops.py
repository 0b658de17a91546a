"""Loops as closures. One that has run for long enough may go on in native code."""

from collections.abc import Callable
from contextlib import closing

from daphne_py.diagnostics import Span
from daphne_py.runtime.closures import Env, Evaluate, Execute, Jump, Outcome
from daphne_py.runtime.progress import Progress
from daphne_py.runtime.work import Meter

_BREAK, _CONTINUE = Jump.BREAK, Jump.CONTINUE
_NEVER = 2**62


class Countdown:
    """Tells a loop when to offer its remaining passes. This one, for `--no-jit`, never does."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.passes_left = _NEVER
        self.work = 0  # what the meter has gained while this loop ran
        self.counts: range | None = None  # of the latest run of a `for` loop

    def stay_in_evaluator(self) -> None:
        self.passes_left = _NEVER

    def take_over(self, env: Env, counts: range | None, offset: int) -> Outcome:
        """Runs the rest of the loop and gives how it ended, or declines with None.

        A loop that used up its values ends in CONTINUE. The meter plus `offset` is `work` by now.
        """
        return None


def while_loop(condition: Evaluate, body: Execute, body_first: bool, loop: Countdown) -> Execute:
    meter = loop.meter

    def run(env: Env) -> Outcome:
        outcome, offset = None, loop.work - meter.work
        going = body_first or condition(env)
        while going:
            if loop.passes_left <= 0 and (outcome := loop.take_over(env, None, offset)) is not None:
                break
            loop.passes_left -= 1
            if (outcome := body(env)) is not None and outcome is not _CONTINUE:
                break
            going = condition(env)
        loop.work = offset + meter.work
        return outcome if type(outcome) is list else None

    return run


def for_each(members: Evaluate, slot: int, body: Execute) -> Execute:
    """The loop lets go of each member as it comes to it."""

    def run(env: Env) -> Outcome:
        pending = members(env)[::-1]
        while pending:
            env[slot] = pending.pop()
            if (outcome := body(env)) is not None and outcome is not _CONTINUE:
                return None if outcome is _BREAK else outcome
        return None

    return run


def passes(slot: int, body: Execute, loop: Countdown) -> Callable[[Env, range, int], Outcome]:
    def repeat(env: Env, counts: range, offset: int) -> Outcome:
        """None if every pass was made."""
        while counts:
            if (
                loop.passes_left <= 0
                and (outcome := loop.take_over(env, counts, offset)) is not None
            ):
                return None if outcome is _CONTINUE else outcome
            some, counts = counts[: loop.passes_left], counts[loop.passes_left :]
            loop.passes_left -= len(some)
            for count in some:
                env[slot] = count
                if (outcome := body(env)) is not None and outcome is not _CONTINUE:
                    loop.passes_left += (some[-1] - count) // some.step
                    return outcome
        return None

    return repeat


def for_loop(
    counter: Callable[[Env], range],
    slot: int,
    body: Execute,
    loop: Countdown,
    progress: Progress | None,
    span: Span,
) -> Execute:
    meter, repeat = loop.meter, passes(slot, body, loop)

    def run(env: Env) -> Outcome:
        loop.counts = counts = counter(env)
        outcome, offset = None, loop.work - meter.work
        if progress is None or progress.in_loop:
            outcome = repeat(env, counts, offset)
        else:
            with closing(progress.track(counts, span)) as stretches:
                for stretch in stretches:
                    if (outcome := repeat(env, stretch, offset)) is not None:
                        break
        loop.work = offset + meter.work
        return None if outcome is _BREAK else outcome

    return run
