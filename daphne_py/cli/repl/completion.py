"""What could come next at the cursor: completions, and the signature of the open call."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from daphne_py.builtins.calling.signature import Signature
from daphne_py.cli.repl.echo import summary
from daphne_py.cli.repl.help import COMMANDS, signatures
from daphne_py.cli.repl.input import scan
from daphne_py.cli.repl.shell import Shell
from daphne_py.highlighting import CONSTANTS, KEYWORDS, TYPES
from daphne_py.interpreter import Interpreter
from daphne_py.resolve.imports import STDLIB
from daphne_py.values.containers import Dict


@dataclass
class _Bracket:
    function: str = ""  # the name before it, if it is a `(`
    position: int = 0  # of the argument being typed
    keyword: str = ""  # that argument's name, if it is given


def _open_brackets(tokens: list[str]) -> list[_Bracket]:
    opened: list[_Bracket] = []
    for at, token in enumerate(tokens):
        before = ["", "", "", *tokens[max(0, at - 3) : at]]
        if token in ("(", "[", "{"):
            has_hint = before[-2] == "::"
            opened.append(_Bracket(before[-3 if has_hint else -1] if token == "(" else ""))
        elif opened and token in (")", "]", "}"):
            opened.pop()
        elif opened and token == ",":
            opened[-1] = _Bracket(opened[-1].function, opened[-1].position + 1)
        elif opened and token == "=" and before[-2] in ("(", ","):
            is_comparison = tokens[at + 1 : at + 2] == ["="]
            opened[-1].keyword = "" if is_comparison else before[-1]
    return opened


def signature_hint(interpreter: Interpreter, before_cursor: str) -> StyleAndTextTuples:
    """A line for each overload of the innermost open call, with the current parameter marked."""
    for bracket in reversed(_open_brackets(scan(before_cursor)[0])):
        if found := signatures(interpreter, bracket.function):
            return [part for each in found for part in (("", "\n"), *_marked(each, bracket))][1:]
    return []


def _marked(signature: Signature, call: _Bracket) -> StyleAndTextTuples:
    text, name = signature.text, signature.aliases.get(call.keyword, call.keyword)
    if not name and call.position < signature.positional:
        name = signature.names[call.position]
    current = name and re.search(rf"(?:\(|, )(\[?{re.escape(name)}\b[^,)]*)", text)
    if not current:
        return [("", text)]
    start, end = current.span(1)
    return [("", text[:start]), ("class:parameter", text[start:end]), ("", text[end:])]


class ShellCompleter(Completer):
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterable[Completion]:
        text = document.text_before_cursor
        tokens, opener = scan(text)
        if command := re.fullmatch(r"\s*:(\w*)", text):
            return _matching(command[1], {name: does for name, (_, does) in COMMANDS.items()})
        if path := re.fullmatch(r"\s*:load\s+(.*)", text):
            return _paths(path[1], complete_event)
        if opener:
            if opener != '"':
                return ()
            start = text.rpartition('"')[2]
            if (keys := self._keys(text.rpartition('"')[0])) is not None:
                return _matching(start, keys)
            shipped = _matching(start, _shipped()) if tokens[-1:] == ["import"] else ()
            return chain(_paths(start, complete_event), shipped)
        word = document.get_word_before_cursor(pattern=re.compile(r"^[\w.]*"))
        return _matching(word, self._names(tokens[:-1] if word else tokens))

    def _keys(self, before_quote: str) -> dict[str, str] | None:
        """Those of the dict that is being indexed, as in `P["layer"]["`."""
        interpreter = self._shell.interpreter
        indexed = re.search(r'(?<![\w.])([\w.]+)((?:\["[^"]*"\])*)\[\s*$', before_quote)
        value = interpreter.peek(indexed[1]) if indexed and indexed[1] in interpreter else None
        for key in re.findall(r'"([^"]*)"', indexed[2]) if indexed else ():
            value = value.entries.get(key) if isinstance(value, Dict) else None
        if not isinstance(value, Dict):
            return None
        return {key: " ".join(summary(member)) for key, member in value.entries.items()}

    def _names(self, tokens: list[str]) -> dict[str, str]:
        """Each with a note on what it is. Those most likely meant come first."""
        interpreter = self._shell.interpreter
        if tokens[-1:] == ["::"]:
            hinted = interpreter.builtins().get("".join(tokens[-2:-1]))
            kernels = hinted.operation.kernels if hinted and hinted.operation else []
            return {kernel.name: "kernel" for kernel in kernels}
        names = {name: " ".join(summary(interpreter.peek(name))) for name in sorted(interpreter)}
        if (opened := _open_brackets(tokens)) and tokens[-1] in ("(", ","):
            for signature in signatures(interpreter, opened[-1].function):
                names |= {f"{name}=": "parameter" for name in signature.names}
        for note, group in (
            ("function", interpreter.user_functions()),
            ("builtin", interpreter.builtins()),
            ("keyword", (*KEYWORDS, *CONSTANTS)),
            ("type", TYPES),
            ("cast", [f"as.{name}" for name in TYPES]),
        ):
            names |= {name: note for name in sorted(group) if name not in names}
        return names


def _matching(word: str, names: dict[str, str]) -> Iterator[Completion]:
    for name, note in names.items():
        if name.startswith(word):
            yield Completion(name, -len(word), display_meta=note)


def _shipped() -> dict[str, str]:
    files = sorted(STDLIB.rglob("*.daph"))
    return {file.relative_to(STDLIB).as_posix(): "library" for file in files}


def _paths(start: str, event: CompleteEvent) -> Iterable[Completion]:
    return PathCompleter(expanduser=True).get_completions(Document(start), event)
