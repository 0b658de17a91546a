"""What scripts can do to values: the builtins, one module for each family, and the operators.

Importing a family declares its builtins.
"""

from daphne_py.builtins import (
    aggregation,
    files,
    frames,
    generation,
    linear_algebra,
    lists,
    mathematics,
    neural,
    plotting,
    preprocessing,
    relational,
    reorganization,
    shape,
    system,
    training,
    weights,
)
from daphne_py.builtins.calling.declaration import BUILTINS

# In the order of the reference page.
FAMILIES = (
    generation,
    shape,
    mathematics,
    aggregation,
    reorganization,
    linear_algebra,
    neural,
    training,
    weights,
    preprocessing,
    relational,
    lists,
    frames,
    files,
    plotting,
    system,
)

__all__ = ["BUILTINS", "FAMILIES"]
