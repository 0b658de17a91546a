"""Writes a graph as a script and runs it. Errors point at the Python program."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from daphne_py.daphnelib.nodes import TOP_LEVEL, Block, Input, Node, Variable
from daphne_py.diagnostics import DaphneError, Source
from daphne_py.interpreter import Interpreter

# Only operations in one statement are fused, so they are nested, but no deeper than this.
_DEEPEST_EXPRESSION = 16
_NAME, _RESULT = "<daphnelib>", "result"


def evaluate(root: Node, options: Mapping[str, Any]) -> Any:
    """The value of an expression, or None once a statement has run."""
    if root.block is not TOP_LEVEL:
        raise ValueError(
            "a value from inside a callback cannot be computed: "
            "return it, and compute the result of the loop or `cond`"
        )
    script, interpreter = _Script(root), Interpreter(**options)
    for name, (value, node) in script.inputs.items():
        try:
            interpreter[name] = value
        except DaphneError as error:
            error.message = error.message.replace(f"`{name}`", "the data")
            raise error.at(node.origin.span()) from None
    interpreter.edit_warnings(script.relocate)
    try:
        interpreter.run(Source("".join(script.pieces), _NAME), script.arguments)
    except DaphneError as error:
        for each in (error, *error.others):
            script.relocate(each)
        raise error.with_traceback(None) from None
    return None if root.is_statement else interpreter.take(_RESULT)


class _Script:
    def __init__(self, root: Node) -> None:
        self.pieces: list[str] = []
        self.arguments: dict[str, Any] = {}
        self.inputs: dict[str, tuple[Any, Node]] = {}
        self._writers: list[Node] = []  # of each piece
        self._names: dict[Node | Variable | Input, str] = {}
        self._nested: set[Node] = set()
        self._statements: dict[Block, list[Node]] = defaultdict(list)
        self._arrange(root)
        # The variables of a block give up their matrices at their last use.
        self._add(f"{_RESULT} = 0;\n{{\n", root)
        self._write_block(TOP_LEVEL)
        self._add("}" if root.is_statement else f"{_RESULT} = {self._name(root)};\n}}", root)

    def relocate(self, finding: DaphneError) -> None:
        """Points it at the Python code that made that piece of the script."""
        if finding.span and finding.file == _NAME:
            ends = list(itertools.accumulate(map(len, self.pieces[:-1])))
            finding.span = self._writers[
                bisect.bisect_right(ends, finding.span.start)
            ].origin.span()

    def _arrange(self, root: Node) -> None:
        """A node goes inside its only user, or else is a statement in the block that made it."""
        users: dict[Node, list[Node]] = {root: []}
        pending = [root]
        while pending:
            node = pending.pop()
            for operand in node.operands():
                if operand not in users:
                    pending.append(operand)
                users.setdefault(operand, []).append(node)
        depths: dict[Node, int] = {}
        for node in sorted(users, key=lambda node: node.serial):
            depth = 1 + max((depths.get(each, 0) for each in node.operands()), default=0)
            has_one_user = [user.block for user in users[node]] == [node.block]
            if has_one_user and not node.is_statement and depth < _DEEPEST_EXPRESSION:
                depths[node] = depth
            else:
                self._statements[node.block].append(node)
        self._nested.update(depths)

    def _write_block(self, block: Block) -> None:
        for node in self._statements[block]:
            self._add("" if node.is_statement else f"{self._name(node)} = ", node)
            self._write(node)
            self._add("\n" if node.is_statement else ";\n", node)

    def _write(self, node: Node) -> None:
        for part in node.parts:
            if isinstance(part, str):
                self._add(part, node)
            elif isinstance(part, Block):
                self._write_block(part)
            elif isinstance(part, Input) and part.is_scalar:
                self.arguments[self._name(part)] = part.value
                self._add(f"${self._name(part)}", node)
            elif isinstance(part, Node) and part in self._nested:
                self._add("(", node)
                self._write(part)
                self._add(")", node)
            else:
                if isinstance(part, Input):
                    self.inputs[self._name(part)] = part.value, node
                self._add(self._name(part), node)

    def _add(self, text: str, writer: Node) -> None:
        self.pieces.append(text)
        self._writers.append(writer)

    def _name(self, named: Node | Variable | Input) -> str:
        return self._names.setdefault(named, f"v{len(self._names)}")
