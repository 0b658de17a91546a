"""Layers on features"""

from daphne_kernels.reference import layers
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.linear_algebra import in_floats, require_product
from daphne_py.builtins.networks.images import require_vector
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix


@builtin("relu", layers.relu)
def relu(site: Site, arg: Numbers) -> Matrix:
    """`max(arg, 0)`, in the type of `arg`."""
    return site.apply(layers.relu, (arg,), (arg.shape, arg.type))


@builtin("affine", layers.affine)
def affine(site: Site, input: Numbers, weights: Numbers, bias: Numbers) -> Matrix:
    """`input @ weights`, with `bias` added to each row."""
    require_product(input, weights)
    require_vector("bias", bias, weights.cols, "output")
    return in_floats(site, (input, weights, bias), (input.rows, weights.cols))


@builtin("softmax", layers.softmax)
def softmax(site: Site, arg: Numbers) -> Matrix:
    """Each row's exponentials, scaled to sum to 1. Large values do not overflow."""
    return in_floats(site, [arg], arg.shape)
