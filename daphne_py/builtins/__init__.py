"""What scripts can do to values: the builtins, one module for each family, and the operators.

Importing a family declares its builtins.
"""

from daphne_py.builtins import (
    aggregation,
    files,
    formatting,
    generation,
    linear_algebra,
    lists,
    mathematics,
    reorganization,
    shape,
    system,
)
from daphne_py.builtins.calling.declaration import BUILTINS
from daphne_py.builtins.data import (
    encoding,
    frames,
    plotting,
    preprocessing,
    relational,
    statistics,
)
from daphne_py.builtins.gradients import functions as gradients
from daphne_py.builtins.networks import (
    activations,
    attention,
    batch_norm,
    convolution,
    features,
    losses,
    normalization,
    optimizers,
    pooling,
    resizing,
    training,
    weights,
)
from daphne_py.builtins.tensors import arranging, parts

# In the order of the reference page.
FAMILIES = (
    generation,
    shape,
    mathematics,
    aggregation,
    statistics,
    reorganization,
    arranging,
    parts,
    linear_algebra,
    convolution,
    pooling,
    resizing,
    batch_norm,
    features,
    normalization,
    attention,
    activations,
    losses,
    gradients,
    optimizers,
    training,
    weights,
    preprocessing,
    encoding,
    relational,
    lists,
    frames,
    files,
    plotting,
    formatting,
    system,
)

# A function is offered to replay if it calls into one of these modules, and not into the last.
LAYERS = frozenset(
    family.__name__
    for family in (
        convolution,
        pooling,
        batch_norm,
        features,
        normalization,
        attention,
        activations,
    )
)
TRAINING = training.__name__

__all__ = ["BUILTINS", "FAMILIES", "LAYERS", "TRAINING"]
