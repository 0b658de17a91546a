"""How many cases the random tests try. `DAPHPY_TEST_EFFORT=10` makes it ten times as many."""

import os

from hypothesis import settings

EFFORT = int(os.environ.get("DAPHPY_TEST_EFFORT", "1"))


def examples(count):
    """For a Hypothesis test that needs another number of examples than the usual one."""
    return settings(max_examples=count * EFFORT)
