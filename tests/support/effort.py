"""How many cases the random tests try. `DAPHPY_TEST_EFFORT=10` makes it ten times as many.

A fraction reduces only Hypothesis's examples, since other tests count how many cases had an effect.
"""

import math
import os

from hypothesis import settings

_FACTOR = float(os.environ.get("DAPHPY_TEST_EFFORT", "1"))
EFFORT = math.ceil(_FACTOR)


def examples(count):
    """Settings for a Hypothesis test. It tries at least two, as the first is the simplest."""
    return settings(max_examples=max(round(count * _FACTOR), min(count, 2)))
