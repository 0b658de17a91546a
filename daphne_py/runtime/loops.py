"""Loops as closures. One that has run for long enough may go on in native code."""

from collections.abc import Callable
from contextlib import closing

from daphne_py.diagnostics import Span
from daphne_py.runtime.closures import Env, Evaluate, Execute, Jump, Outcome
from daphne_py.runtime.progress import Progress

_BREAK, _CONTINUE = Jump.BREAK, Jump.CONTINUE


class Pace:
    """Tells a loop when to offer its remaining passes. This one, for `--no-jit`, never does."""

    patience = 2**62  # the passes to make first

    def take_over(self, env: Env, counts: range | None) -> Outcome:
        """Runs the rest of the loop and gives how it ended, or declines with None.

        A loop that used up its values ends in CONTINUE.
        """
        return None


def while_loop(condition: Evaluate, body: Execute, body_first: bool, pace: Pace) -> Execute:
    def run(env: Env) -> Outcome:
        going = body_first or condition(env)
        while going:
            if pace.patience <= 0 and (outcome := pace.take_over(env, None)) is not None:
                return None if isinstance(outcome, Jump) else outcome
            pace.patience -= 1
            if (outcome := body(env)) is not None and outcome is not _CONTINUE:
                return None if outcome is _BREAK else outcome
            going = condition(env)
        return None

    return run


def for_loop(
    counter: Callable[[Env], range],
    slot: int,
    body: Execute,
    pace: Pace,
    progress: Progress | None,
    span: Span,
) -> Execute:
    def repeat(env: Env, counts: range) -> Outcome:
        """None if every pass was made."""
        while counts:
            if pace.patience <= 0 and (outcome := pace.take_over(env, counts)) is not None:
                return None if outcome is _CONTINUE else outcome
            some, counts = counts[: pace.patience], counts[pace.patience :]
            pace.patience -= len(some)
            for count in some:
                env[slot] = count
                if (outcome := body(env)) is not None and outcome is not _CONTINUE:
                    pace.patience += (some[-1] - count) // some.step
                    return outcome
        return None

    def run(env: Env) -> Outcome:
        outcome = None
        if progress is None or progress.in_loop:
            outcome = repeat(env, counter(env))
        else:
            with closing(progress.track(counter(env), span)) as stretches:
                for stretch in stretches:
                    if (outcome := repeat(env, stretch)) is not None:
                        break
        return None if outcome is _BREAK else outcome

    return run
