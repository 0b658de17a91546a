"""Walks a model's nodes, and builds the graph of calls or lists all that cannot be translated."""

import contextlib
import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from daphne_kernels.registry import Array
from daphne_py.diagnostics import DaphneError, counted
from daphne_py.formats.problems import quoted
from daphne_py.onnx.graph.sizes import Dim
from daphne_py.onnx.graph.tensor import Graph, Tensor, Unsupported, call, constant, weight
from daphne_py.onnx.loading import cells_of, needed_nodes, onnx, opset_of, text, value_type
from daphne_py.onnx.operators import TRANSLATORS
from daphne_py.onnx.patterns import recovered
from daphne_py.onnx.writing.names import is_automatic
from daphne_py.values.dims import MOST_DIMS

OLDEST_OPSET, NEWEST_OPSET = 9, 29
_LARGEST_LITERAL = 16  # a Constant node with more floats is taken for a weight
# What a translator raises when inputs and attributes contradict each other.
_CONTRADICTIONS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError


def translate(model: Any, folder: Path | None) -> Graph:
    return _Translation(model, folder).graph()


class _Translation:
    def __init__(self, model: Any, folder: Path | None) -> None:
        self.model, self.folder, self.opset = model, folder, opset_of(model)
        self.nodes = needed_nodes(model.graph)
        self.used = {name for node in self.nodes for name in node.input}
        self.used |= {each.name for each in model.graph.output}
        self.values: dict[str, Tensor] = {}
        self.done: dict[Any, list[Tensor]] = {}  # so that a repeated node gives the same tensor
        self.sizes: dict[str, Dim] = {}
        self.refusals: dict[str, list[str]] = defaultdict(list)

    def graph(self) -> Graph:
        graph = self.model.graph
        computed_with = {name for e in self.nodes if e.op_type != "Cast" for name in e.input}
        for each in graph.initializer:
            if each.name in self.used:
                try:
                    if each.name in computed_with:
                        value_type(each.data_type)  # bfloat16 passes only on its way to a Cast
                    self.values[each.name] = _stored(text(each.name), cells_of(each, self.folder))
                except Unsupported as reason:
                    self.refusals[f"a tensor with {reason}"].append(each.name)
        stored, inputs = {each.name for each in graph.initializer}, []
        for each in graph.input:
            try:
                if each.name not in stored:
                    self.values[each.name] = self.input(each, self.sizes)
                    inputs.append(self.values[each.name])
            except Unsupported as reason:
                self.refusals[f"an input with {reason}"].append(each.name)
        for node in self.nodes:
            self.visit(node)
        if self.refusals:
            raise DaphneError("unsupported-model", self.report())
        outputs = [(text(each.name), self.values[each.name]) for each in graph.output]
        description = text(self.model.doc_string or graph.doc_string)
        return Graph(
            inputs, outputs, {size: name for name, size in self.sizes.items()}, description
        )

    def input(self, info: Any, named: dict[str, Dim]) -> Tensor:
        kind = info.type.tensor_type
        if not info.type.HasField("tensor_type"):
            raise Unsupported("a type other than a tensor")
        if not kind.HasField("shape"):
            raise Unsupported("an unknown number of dims")
        given = kind.shape.dim
        fixed = [
            e.dim_value if e.HasField("dim_value") and e.dim_value >= 0 else None for e in given
        ]
        result = call("input", value_type(kind.elem_type), fixed)
        dims, result.name = list(result.dims), text(info.name)
        for axis, each in enumerate(given):
            # Sizes of one name are equal, but some exporters have one name for all that is unknown.
            if (name := text(each.dim_param)).isidentifier() and name != "None":
                dims[axis] = named.setdefault(name, dims[axis])
        result.dims = tuple(dims)
        return result

    def visit(self, node: Any) -> None:
        is_standard = node.domain in ("", "ai.onnx")
        op = text(node.op_type) if is_standard else f"{text(node.domain)}.{text(node.op_type)}"
        refusal = op if re.fullmatch(r"[\w.]{1,80}", op) else quoted(op)
        try:
            if op in TRANSLATORS:
                self.translate(node)
                refusal = ""
        except Unsupported as reason:
            refusal += f" with {reason}"
        except (*_CONTRADICTIONS, onnx.checker.ValidationError) as error:
            cause = "".join(filter(str.isprintable, str(error).partition("\n")[0][:200]))
            refusal += f" that is not valid: {cause}"
        if refusal:
            self.refusals[refusal].append(node.name or node.output[0])
        for name in node.output:
            if self.refusals and name not in self.values and name in self.inferred:
                with contextlib.suppress(Unsupported):  # a stand-in lets later nodes be checked
                    self.values[name] = self.input(self.inferred[name], {})

    @functools.cached_property
    def inferred(self) -> dict[str, Any]:
        with contextlib.suppress(Exception):  # it only makes the list of refusals longer
            return {
                e.name: e for e in onnx.shape_inference.infer_shapes(self.model).graph.value_info
            }
        return {}

    def translate(self, node: Any) -> None:
        translator = TRANSLATORS[node.op_type]
        self.check(node)
        if unknown := [
            each.name for each in node.attribute if each.name not in translator.keywords
        ]:
            raise Unsupported(f"the attribute {quoted(text(unknown[0]))}")
        attributes = {each.name: self.attribute(each) for each in node.attribute}
        if any(name and name not in self.values for name in node.input):
            return  # it follows a node that was refused
        inputs = [self.values[name] if name else None for name in node.input]
        shown = [
            (
                name,
                (each.dtype, each.shape, each.tobytes())
                if type(each) is np.ndarray
                else repr(each),
            )
            for name, each in attributes.items()
        ]
        key = node.op_type, *inputs, *shown, len(node.output)
        if key not in self.done:
            asked = {"opset": self.opset, "outputs": len(node.output)}
            attributes |= {
                name: each for name, each in asked.items() if name in translator.keywords
            }
            found = translator.function(*inputs, **attributes)
            self.done[key] = [
                recovered(each) for each in (found if type(found) is list else [found])
            ]
        results = self.done[key]
        if any(name and name in self.used for name in node.output[len(results) :]):
            raise Unsupported(f"more than {counted(len(results), 'output')}")
        for name, result in zip(node.output, results, strict=False):
            if result.rank > MOST_DIMS:
                raise Unsupported(f"more than {MOST_DIMS} dims")
            # An exporter stores equal parameters once, and gives each its name with an Identity.
            is_large = result.op == "constant" and result.value.size > _LARGEST_LITERAL
            if (node.op_type, result.op) == ("Identity", "weight") or (
                node.op_type == "Constant" and is_large
            ):
                result = _stored(text(name), result.value)
            result.name = result.name or text(node.name)
            self.values[name] = result

    def check(self, node: Any) -> None:
        """Against the operator's definition, which must be one that the translator knows."""
        if not (since := _defined_since(node.op_type, self.opset)):
            raise ValueError(f"opset {self.opset} does not have it")
        is_new = since > NEWEST_OPSET or self.opset > onnx.defs.onnx_opset_version()
        if is_new or since < _defined_since(node.op_type, OLDEST_OPSET):
            raise Unsupported(f"opset {self.opset}")
        # The checker would look for a constant's external data, and refuses what is deprecated.
        if node.op_type not in ("Constant", "GroupNormalization") and not node.domain:
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.opset}
            onnx.checker.check_node(node, context)

    def attribute(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value_type(value.data_type)
            return cells_of(value, self.folder)
        if isinstance(value, float):  # the shortest decimal of the f32 that the file holds
            return float(str(np.float32(value)))
        return text(value) if isinstance(value, bytes) else value

    def report(self) -> str:
        lines = ["these parts of it cannot be translated:"]
        for refusal, names in self.refusals.items():
            more = f" and {len(names) - 1} more" if names[1:] else ""
            lines.append(f"  {refusal}, at {quoted(text(names[0]))}{more}")
        return "\n".join(lines)


@functools.cache
def _defined_since(op: str, opset: int) -> int:
    is_defined = 0 < opset < 2**31 and onnx.defs.has(op, opset)
    return int(onnx.defs.get_schema(op, opset).since_version) if is_defined else 0


def _stored(name: str, cells: Array) -> Tensor:
    """Exporters store their own numbers, such as the 0.5 of a formula, as they do weights."""
    is_number = cells.size == 1 and (not cells.ndim or is_automatic(name))
    result = constant(cells) if is_number or cells.dtype.kind != "f" else weight(name, cells)
    result.name = name
    return result
