"""Whether the passes of a `parfor` loop can run apart, and else what ties them.

A variable that the loop assigns is one of three kinds. A pass may set it whole before any read, so
that it is the pass's own. The loop may only write parts of it, in which case those writes can be
made afterwards, in order. Or each pass also reads it, but only at its own position on one axis.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.diagnostics import DaphneError, Span, warning
from daphne_py.resolve.last_uses import loop_inputs
from daphne_py.resolve.positions import OwnPosition, Positions, is_size
from daphne_py.resolve.program import Bindings
from daphne_py.syntax import nodes

Node = nodes.Statement | nodes.Expression
Part = nodes.Index | nodes.Filter | nodes.Member
# Output and errors are passed on in order, and the others act only through their functions.
_HANDLED = ("print", "stop", "map", "grad", "valueAndGrad")


class Tie(Exception):
    """Why a loop runs as `for`."""

    def __init__(self, reason: str, span: Span | None = None) -> None:
        super().__init__(reason)
        self.span = span


class Independence(NamedTuple):
    inputs: list[str]  # the variables that it only reads
    written: list[str]  # those of which it writes parts
    own_positions: dict[str, OwnPosition]  # for those of them that it reads too
    measured: frozenset[str]  # the variables whose size it asks for
    left_behind: list[str]  # the passes' own variables that outlive the loop


def independence(loop: nodes.For | nodes.ForEach, bindings: Bindings) -> Independence:
    """Raises a `Tie`. What the loop calls is for `called` to tell."""
    if isinstance(loop, nodes.ForEach):
        raise Tie("it goes over members, and not over numbers")
    _require_no_exit(loop.body, bindings)
    inside = list(nodes.walk([loop.body]))
    inputs, assigned = loop_inputs(loop, bindings), nodes.assigned([loop.body])
    if loop.variable.name in assigned:
        raise Tie(f"an inner loop sets `{loop.variable.name}` too")
    written = [name for name in inputs if name in assigned]
    settings = Counter(variable.name for variable in _set_whole(inside))
    for variable in sorted(_set_whole(inside), key=lambda each: each.span.start):
        if variable.name in written:
            raise Tie(f"`{variable.name}` passes from one iteration to the next", variable.span)
    sizes = {node.arguments[0]: node for node in inside if is_size(node, bindings)}
    stores = {first_step(part) for node in inside for part in _written_parts(node)}
    parts = {node.target: node for node in inside if isinstance(node, Part)}
    names = [node for node in inside if type(node) is nodes.Name and node not in sizes]
    names += [bindings.callees[node] for node in inside if node in bindings.callees]
    names.sort(key=lambda each: each.span.start)
    positions, own_positions = Positions(loop, bindings, assigned, written, settings), {}
    for name in written:
        uses = {each: parts.get(each) for each in names if each.name == name}
        # Changing a part of a member reads that member.
        reads = [use for use, part in uses.items() if part not in stores or part in parts]
        if reads and not (own := positions.shared_by(list(uses.values()))):
            raise Tie(f"an iteration may read what another writes to `{name}`", reads[0].span)
        if reads and own:
            own_positions[name] = own
    for node in inside:
        if isinstance(node, nodes.Assignment):
            _require_repeatable_positions(node, written, sizes, bindings)
    return Independence(
        [name for name in inputs if name not in assigned],
        written,
        own_positions,
        frozenset(node.name for node in sizes if isinstance(node, nodes.Name)),
        sorted(bindings.outliving[loop] & assigned - set(written)),
    )


def first_step(part: Part) -> Part:
    """`P[k]` of `P[k][i, j]`."""
    while isinstance(part.target, nodes.Member):
        part = part.target
    return part


def _written_parts(node: Node) -> list[Part]:
    targets = node.targets if isinstance(node, nodes.Assignment) else ()
    return [target.region for target in targets if target.region]


def _set_whole(inside: list[Node]) -> Iterator[nodes.Name]:
    for node in inside:
        if isinstance(node, nodes.For | nodes.ForEach):
            yield node.variable
        elif isinstance(node, nodes.Assignment):
            for variable, region in node.targets:
                if region is None or nodes.operands(first_step(region))[1:] == []:  # `X[, ] = Y`
                    yield variable


def _require_no_exit(body: nodes.Statement, bindings: Bindings) -> None:
    pending = [(body, False)]
    while pending:
        node, is_in_loop = pending.pop()
        word = bindings.jumps.get(node) if isinstance(node, nodes.ExpressionStatement) else None
        if isinstance(node, nodes.Return) or (word == "break" and not is_in_loop):
            raise Tie(f"`{word or 'return'}` decides whether later iterations run", node.span)
        is_in_loop |= isinstance(node, nodes.For | nodes.ForEach | nodes.While)
        pending += [(each, is_in_loop) for each in nodes.substatements(node)]


def _require_repeatable_positions(
    node: nodes.Assignment,
    written: list[str],
    sizes: Mapping[nodes.Expression, Node],
    found: Bindings,
) -> None:
    """A worker evaluates them again after the write, to note where that went."""
    changed = {target.variable.name for target in node.targets}
    for variable, region in node.targets:
        if not region or variable.name not in written:
            continue
        for part in nodes.walk(nodes.operands(first_step(region))[1:]):
            if isinstance(part, nodes.Call):
                builtin = None if part in found.callees else found.builtins.get(part)
                is_steady = builtin and builtin.pure and "seed" not in builtin.signature.names
            else:
                is_size_kept = part in sizes and len(changed) == 1
                is_steady = type(part) is not nodes.Name or part.name not in changed or is_size_kept
            if not is_steady:
                reason = f"a position in `{variable.name}` depends on `{part.span.text}`"
                raise Tie(f"{reason}; put it in a variable first", part.span)


def require_no_effect(builtin: Builtin, span: Span | None) -> None:
    if BUILTINS.get(builtin.name) is None or builtin not in BUILTINS[builtin.name].forms:
        raise Tie(f"it calls the Python function `{builtin.name}`", span)
    if not builtin.pure and builtin.name not in _HANDLED:
        raise Tie(f"`{builtin.name}` reaches outside the script's variables", span)


def called(roots: Iterable[Node], bindings: Bindings) -> Iterator[nodes.Call | nodes.Name]:
    """Where the code may name a user function. Raises a `Tie` for a builtin that makes one."""
    for node in nodes.walk(roots):
        if type(node) is nodes.Call and not node.member:
            builtin = bindings.builtins.get(node)
        elif type(node) is nodes.Name and node in bindings.function_names:
            builtin = bindings.function_names[node]
        else:
            continue
        if builtin:
            require_no_effect(builtin, node.span)
        else:
            yield node


def code_of(function: nodes.Function) -> list[Node]:
    return [function.body, *(each.default for each in function.parameters if each.default)]


def tied_loops(bindings: Bindings) -> Iterator[DaphneError]:
    """A warning for each `parfor` whose text shows that it runs as `for`."""
    for loop in bindings.outliving:
        try:
            independence(loop, bindings)
            _follow_calls(loop, bindings)
        except Tie as tie:
            message = f"the `parfor` of line {loop.span.line} runs as `for`: {tie}"
            yield warning("parfor", message, tie.span or loop.span)


def _follow_calls(loop: nodes.For | nodes.ForEach, bindings: Bindings) -> None:
    pending: list[Node] = [loop.body]
    unseen = set(bindings.definitions)
    while pending:
        for use in called([pending.pop()], bindings):
            prefix, _, name = use.name.rpartition(".")
            for function in [each for each in unseen if each.name == name]:
                if (function.span.source is use.span.source) != bool(prefix):
                    unseen.remove(function)
                    pending += code_of(function)
