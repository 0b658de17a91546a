"""An interpreter for DaphneDSL."""

# This file imports nothing, not even `typing`: the command cannot handle Ctrl-C until it has run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from daphne_py.diagnostics import DaphneError
    from daphne_py.interpreter import Interpreter, run, run_file
    from daphne_py.onnx.importer import Network
else:

    def __getattr__(name: str) -> object:
        # Loading NumPy takes long enough for a Ctrl-C, which the command must be ready for.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import daphne_py.interpreter

        return getattr(daphne_py.interpreter, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]


__version__ = "0.1.0"
__all__ = ["DaphneError", "Interpreter", "load_onnx", "run", "run_file"]


def load_onnx(model: "Any", **options: "Any") -> "Network":
    """An ONNX file or `ModelProto` as a function of arrays. It takes `Interpreter`'s options."""
    from daphne_py.onnx.importer import Network

    return Network(model, **options)


def load_ipython_extension(shell: "Any") -> None:
    """`%load_ext daphne_py` adds the `%%daph` cell magic."""
    from daphne_py.notebook import DaphneMagics

    shell.register_magics(DaphneMagics)
