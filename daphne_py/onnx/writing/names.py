"""Makes the model's names fit for a script. Whatever they hold stays text."""

import itertools
import re
from collections.abc import Container

from daphne_py.syntax.parser import is_name

_AUTOMATIC = re.compile(r"onnx::|val_\d|/|_?v_\d|\d+$|$")
_LONGEST = 200


def is_automatic(name: str) -> bool:
    """Whether an exporter made it up."""
    return bool(_AUTOMATIC.match(name))


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:_LONGEST])


def string(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def identifier(text: str, prefix: str) -> str:
    """`prefix` goes before what would be no name alone."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text[:_LONGEST]).strip("_")
    return name if is_name(name) else f"{prefix}_{name}".rstrip("_")


def unused(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{count}" for count in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def module_of(node_name: str) -> str:
    """PyTorch's `/layer1/layer1.0/conv1/Conv` lies in the module `layer1.0.conv1`."""
    scopes = node_name.split("/")[1:-1]
    pairs = itertools.zip_longest(scopes, scopes[1:], fillvalue="")
    return ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
