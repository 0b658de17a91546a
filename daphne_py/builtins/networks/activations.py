"""Activations"""

from daphne_kernels.reference.features import activations as kernels
from daphne_py.builtins.calling.declaration import builtin
from daphne_py.builtins.calling.kinds import Numbers
from daphne_py.builtins.site import Site
from daphne_py.values.matrix import Matrix


@builtin("relu", kernels.relu)
def relu(site: Site, arg: Numbers) -> Matrix:
    """`max(arg, 0)`, in the type of `arg`."""
    return site.apply(kernels.relu, (arg,), (arg.shape, arg.type))
