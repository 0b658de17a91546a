"""The two ways in: to files for `daphpy import`, and to a callable for `load_onnx`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from daphne_py.diagnostics import DaphneError, Source, counted
from daphne_py.formats import atomic
from daphne_py.formats.models import tensors
from daphne_py.formats.problems import naming, quoted
from daphne_py.interpreter import Interpreter
from daphne_py.onnx.loading import onnx, read_model
from daphne_py.onnx.translation import translate
from daphne_py.onnx.writing.names import identifier
from daphne_py.onnx.writing.script import Script, write_script


def _imported(model: Any) -> Script:
    if isinstance(model, onnx.ModelProto):
        with naming("import", "the model"):
            return write_script(translate(model, None), "an ONNX model")
    if not isinstance(model, str | os.PathLike):
        message = f"a model must be a path or a ModelProto, not {type(model).__name__}"
        raise DaphneError("unsupported-value", message)
    with naming("import", str(path := Path(model))):
        return write_script(translate(read_model(path), path.parent), path.name)


def import_to_files(model: Path, folder: Path, force: bool) -> tuple[Path, Path]:
    """Gives the paths of the script and of the weights."""
    script, name = _imported(model), identifier(model.stem, "model")
    code, weights = folder / f"{name}.daph", folder / f"{name}.safetensors"
    text = script.text.encode()
    with naming("write", str(code)):
        for path, pieces in ((code, [text]), (weights, tensors.pieces(script.weights))):
            if not force and path.exists() and not _holds(path, pieces):
                message = f"{path.name} exists, and differs from what this model gives"
                raise DaphneError("file", message, hint="give --force to replace it")
        folder.mkdir(parents=True, exist_ok=True)
        # Both are complete before either takes its place.
        with atomic.replacing(code) as code_file, atomic.replacing(weights) as weights_file:
            code_file.write(text)
            code_file.flush()
            weights_file.writelines(tensors.pieces(script.weights))
    return code, weights


def _holds(path: Path, pieces: Iterable[bytes]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return all(file.read(len(piece)) == piece for piece in pieces) and not file.read(1)


def _as_tensor(name: str, value: Any) -> Any:
    """Tokenizers give nested lists, which would otherwise arrive as DaphneDSL's lists."""
    if not isinstance(value, list | tuple):
        return value
    try:
        return np.array(value)
    except ValueError:
        message = f"the lists of the input {quoted(name)} differ in length"
        raise DaphneError("unsupported-value", message) from None


class Network:
    """An imported model. Call it with its inputs, in order or by name."""

    def __init__(self, model: Any, **options: Any) -> None:
        self.script, weights, self.input_names = _imported(model)
        self.interpreter = Interpreter(**{"shaped": True, **options})
        self.interpreter.run(Source(self.script, "<model>"))
        self.interpreter.keep("P", weights)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        names = self.input_names
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            listed = ", ".join(map(quoted, names))
            raise DaphneError(
                "arguments", f"the model takes {counted(len(names), 'input')}: {listed}"
            )
        given = [*inputs, *(named[name] for name in names[len(inputs) :])]
        variables = [f"input{at}" for at in range(len(given))]
        try:
            self.interpreter.update(zip(variables, map(_as_tensor, names, given), strict=True))
            return self.interpreter.eval(f"forward({', '.join(['P', *variables])})")
        finally:
            for name in variables:
                if name in self.interpreter:
                    del self.interpreter[name]
