"""DaphneLib, DAPHNE's Python API: lazy values that `compute()` turns into a script and runs."""

from daphne_py.daphnelib.context import DaphneContext
from daphne_py.daphnelib.lazy import Action, Frame, Matrix, Scalar

__all__ = ["Action", "DaphneContext", "Frame", "Matrix", "Scalar"]
