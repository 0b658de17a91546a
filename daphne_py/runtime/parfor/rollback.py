"""Puts back the variables of a `parfor` that fails, where Python or the REPL could see them."""

from typing import Any

from daphne_py.runtime.closures import Env, Execute, Outcome
from daphne_py.values.backup import Backup, backed_up
from daphne_py.values.matrix import Matrix, is_unshared
from daphne_py.values.storage.dense import Dense


def all_or_nothing(run: Execute, slots: list[int]) -> Execute:
    def guarded(env: Env) -> Outcome:
        before = [_saved(env, slot) for slot in slots]
        try:
            return run(env)
        except BaseException:
            for slot, value in zip(slots, before, strict=True):
                env[slot] = value  # the session restores a backup when it is next read
            raise

    return guarded


def _saved(env: Env, slot: int) -> Matrix | Backup | Any:
    is_dense = type(env[slot]) is Matrix and type(env[slot].storage) is Dense
    if is_dense and not env[slot].to_host().flags.c_contiguous and is_unshared(env, slot):
        # A write to a shared matrix lays it out by rows, which would change the order of its sums.
        return env[slot].with_cells(env[slot].to_host().copy("K"))
    return backed_up(env[slot])
