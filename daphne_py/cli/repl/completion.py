"""What could come next at the cursor: completions, and the signature of the open call."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from daphne_py.builtins.calling.signature import Signature
from daphne_py.cli.repl.echo import summary
from daphne_py.cli.repl.help import COMMANDS, Form, Namespace, forms
from daphne_py.cli.repl.input import scan
from daphne_py.cli.repl.shell import Shell
from daphne_py.highlighting import CONSTANTS, KEYWORDS, TYPES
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


def open_call(
    namespace: Namespace, before_cursor: str
) -> list[tuple[Form, tuple[int, int] | None]]:
    """The forms of the innermost open call, each with where its text has the current parameter."""
    for bracket in reversed(_open_brackets(scan(before_cursor)[0])):
        if found := forms(namespace, bracket.function):
            return [(form, _current_parameter(form.signature, bracket)) for form in found]
    return []


def _current_parameter(signature: Signature, call: _Bracket) -> tuple[int, int] | None:
    name = signature.aliases.get(call.keyword, call.keyword)
    if not name and call.position < signature.positional:
        name = signature.names[call.position]
    return parameter_place(signature, name) if name else None


def parameter_place(signature: Signature, name: str) -> tuple[int, int] | None:
    found = re.search(rf"(?:\(|, )(\[?{re.escape(name)}\b[^,)]*)", signature.text)
    return found.span(1) if found else None


def is_in_code(before_cursor: str) -> bool:
    """Whether the cursor is outside strings and comments, so that a word there is a token."""
    return len(scan(before_cursor + " x")[0]) > len(scan(before_cursor)[0])


def signature_hint(namespace: Namespace, before_cursor: str) -> StyleAndTextTuples:
    """A line for each form of the open call, with the current parameter marked."""
    parts: StyleAndTextTuples = []
    for form, current in open_call(namespace, before_cursor):
        text, (start, end) = form.signature.text, current or (0, 0)
        marked = [("class:parameter", text[start:end])] if current else []
        parts += [("", "\n"), ("", text[:start]), *marked, ("", text[end:])]
    return parts[1:]


class ShellCompleter(Completer):
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterable[Completion]:
        text = document.text_before_cursor
        if command := re.fullmatch(r"\s*:(\w*)", text):
            return _matching(command[1], {name: does for name, (_, does) in COMMANDS.items()})
        if path := re.fullmatch(r"\s*:load\s+(.*)", text):
            return _paths(path[1], Path())
        return completions(self._shell.interpreter, text, lambda value: " ".join(summary(value)))


def completions(
    namespace: Namespace, text: str, describe: Callable[[Any], str], import_folder: Path = Path()
) -> Iterable[Completion]:
    """For the end of `text`. `describe` gives the note beside a variable or a key."""
    tokens, opener = scan(text)
    if opener == '"':
        before_quote, _, start = text.rpartition('"')
        if (indexed := _indexed_dict(namespace, before_quote)) is not None:
            return _matching(start, {key: describe(each) for key, each in indexed.entries.items()})
        if tokens[-1:] == ["import"]:
            return chain(_paths(start, import_folder), _matching(start, _shipped()))
        return _paths(start, Path())
    if not is_in_code(text):
        return ()
    word = Document(text).get_word_before_cursor(pattern=re.compile(r"^[\w.]*"))
    typed = 2 if word.endswith(".") else 1 if word else 0
    return _matching(word, _names(namespace, tokens[: len(tokens) - typed], word, describe))


def _indexed_dict(namespace: Namespace, before_quote: str) -> Dict | None:
    """The one whose key is being typed, as in `P["layer"]["`."""
    indexed = re.search(r'(?<![\w.])([\w.]+)((?:\["[^"]*"\])*)\[\s*$', before_quote)
    value = namespace.peek(indexed[1]) if indexed and indexed[1] in namespace else None
    for key in re.findall(r'"([^"]*)"', indexed[2]) if indexed else ():
        value = value.entries.get(key) if isinstance(value, Dict) else None
    return value if isinstance(value, Dict) else None


def _names(
    namespace: Namespace, tokens: list[str], word: str, describe: Callable[[Any], str]
) -> dict[str, str]:
    """Each with a note on what it is. Those most likely meant come first."""
    if tokens[-1:] == ["::"]:
        hinted = namespace.builtins().get("".join(tokens[-2:-1]))
        kernels = hinted.operation.kernels if hinted and hinted.operation else []
        return {kernel.name: "kernel" for kernel in kernels}
    variables = sorted(name for name in namespace if name.startswith(word))
    names = {name: describe(namespace.peek(name)) for name in variables}
    if (opened := _open_brackets(tokens)) and tokens[-1] in ("(", ","):
        for form in forms(namespace, opened[-1].function):
            names |= {f"{name}=": "parameter" for name in form.signature.names}
    for note, group in (
        ("function", namespace.user_functions()),
        ("builtin", namespace.builtins()),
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


def _paths(start: str, folder: Path) -> Iterable[Completion]:
    completer = PathCompleter(get_paths=lambda: [str(folder)], expanduser=True)
    return completer.get_completions(Document(start), CompleteEvent())
