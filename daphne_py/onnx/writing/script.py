"""Writes the script: about one layer to a line, in few variables."""

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from daphne_kernels.registry import Array
from daphne_py.onnx.graph.cellwise import converted
from daphne_py.onnx.graph.sizes import Dim, unknown
from daphne_py.onnx.graph.tensor import BOOL, Graph, Tensor
from daphne_py.onnx.writing import names, weights
from daphne_py.onnx.writing.expressions import Expressions, held_as, type_name
from daphne_py.onnx.writing.order import operands, users_of
from daphne_py.onnx.writing.wrapping import WIDTH, wrapped

_LAYERS = (
    "conv",
    "linear",
    "matmul",
    "attention",
    "embed",
    "_norm",
    "_pool",
    "upsample",
    "resize",
)
_MOST_CALLS = 5  # in one line
_LOAD = """
# The weights, as a dict.
def load(file: str) -> dict {
    return readTensors(file);
}
"""


class Script(NamedTuple):
    text: str
    weights: dict[str, Array]
    inputs: list[str]


def write_script(graph: Graph, origin: str) -> Script:
    """`origin` says where the model came from."""
    writer = _Writer(graph)
    head = [f"Imported from {origin}.", *graph.description.strip().splitlines()[:20]]
    libraries = {"onnx"} | {"resizing" for x in writer.users if x.op.startswith("resizing.")}
    comments = (textwrap.wrap(names.printable(line), WIDTH - 2) or [""] for line in head)
    lines = [*(f"# {line}".rstrip() for line in itertools.chain(*comments)), ""]
    lines += [
        *(f'import "nn/{name}.daph";' for name in sorted(libraries)),
        _LOAD,
        *writer.forward(),
    ]
    stored = {key: x.value.astype(held_as(x.dtype), copy=False) for x, key in writer.keys.items()}
    return Script("\n".join(lines) + "\n", stored, [x.name for x in graph.inputs])


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.outputs = [converted(x, BOOL) if x.dtype == BOOL else x for _, x in graph.outputs]
        weights.lay_out_as_used(self.outputs)
        self.users = users_of(self.outputs)
        self.keys = weights.keys_of(self.users)
        self.taken = {"P", "onnx", "resizing"}
        self.variables = {x: self.reserved(x.name, "input") for x in graph.inputs}
        self.sizes: dict[Dim, str] = {}
        self.expressions = Expressions(self.variables, self.sizes, self.keys)

    def reserved(self, text: str, prefix: str) -> str:
        self.taken.add(name := names.unused(names.identifier(text, prefix), self.taken))
        return name

    def forward(self) -> list[str]:
        parameters = ", ".join(["P: dict", *self.variables.values()])
        body = [*self.checks(), "", *self.statements()]
        results = ", ".join(self.expressions.of(x).text for x in self.outputs)
        lines = [line and f"    {line}" for line in (*body, f"return {results};")]
        whole = f"def forward({parameters}) {{", *lines, "}"
        return [part for line in whole for part in wrapped(line)]

    def checks(self) -> Iterator[str]:
        """Names the free sizes, and holds each input to the dims that the script relies on."""
        for x in self.graph.inputs:
            name = self.variables[x]
            for axis, size in enumerate(x.dims):
                if size == unknown("dim", x, axis):
                    given = self.graph.size_names.get(size, "")
                    if re.fullmatch(r"(s|unk__)\d+|", given):  # an exporter made it up
                        given = "size" if axis else "batch"
                    self.sizes[size] = self.reserved(given, "size")
                    yield f"{self.sizes[size]} = dim({name}, {axis});"
            dims = f", {self.expressions.of(x.dims).text}" if x.dims else ""
            cells = f"as.matrix<{type_name(x.dtype)}>({name})"
            yield f"{name} = onnx.input({names.string(x.name)}, {cells}{dims});"

    def lines(self) -> dict[Tensor, list[Tensor]]:
        """The tensors that get a statement, each with the tensors that its expression names."""
        own: set[Tensor] = set()
        calls: dict[Tensor, int] = defaultdict(int)
        has_layer: dict[Tensor, bool] = defaultdict(bool)
        for x, users in self.users.items():
            is_stored = x.op in ("weight", "constant", "stopGrad")
            if x.op == "input" or (is_stored and None not in users):
                continue
            inner = [each for each in operands(x) if each not in own and calls[each]]
            is_layer = any(word in x.op for word in _LAYERS)
            with_layers = [each for each in inner if has_layer[each]]
            if is_layer or len(with_layers) > 1:
                own.update(inner if x.op == "attention" else with_layers)
            if sum(calls[each] for each in inner if each not in own) >= _MOST_CALLS:
                own.update(inner)
            inner = [each for each in inner if each not in own]
            calls[x] = 1 + sum(calls[each] for each in inner)
            has_layer[x] = is_layer or any(has_layer[each] for each in inner)
            if len(users) > 1 or users == [None]:
                own.add(x)

        def named(x: Tensor) -> list[Tensor]:
            return [y for each in operands(x) for y in ([each] if each in own else named(each))]

        return {x: named(x) for x in self.users if x in own}

    def statements(self) -> Iterator[str]:
        lines = self.lines()
        last_use = {each: x for x, named in lines.items() for each in named}
        results = dict(zip(self.outputs, (name for name, _ in self.graph.outputs), strict=True))
        final = {x: self.reserved(results[x], "output") for x in results if x in lines}
        for x, named in lines.items():
            text = self.expressions.computing(x).text
            for each in set(named):
                if last_use[each] is x and each not in final:
                    self.taken.remove(self.variables[each])
            self.variables[x] = final.get(x) or self.free_name(x)
            self.taken.add(self.variables[x])
            yield f"{self.variables[x]} = {text};"

    def free_name(self, x: Tensor) -> str:
        for user in self.users[x]:
            if user and user.op == "attention":
                role = "qkv"[user.args.index(x)] if x in user.args[:3] else "mask"
                return names.unused(role, self.taken)
        usual = itertools.chain("xyz", (f"x{count}" for count in itertools.count(4)))
        return next(name for name in usual if name not in self.taken)
