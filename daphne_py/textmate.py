"""Prints the grammar of editors/vscode, from the words and patterns of the Pygments lexer."""

import json
from collections.abc import Iterable

from daphne_py.builtins import BUILTINS
from daphne_py.highlighting import CONSTANTS, FLOAT, INTEGER, KEYWORDS, NAME, OPERATOR, TYPES


def _any_of(words: Iterable[str]) -> str:
    return rf"\b(?:{'|'.join(words)})\b"


def _scoped(scope: str, **rule: object) -> dict[str, object]:
    return {"name": f"{scope}.daphne", **rule}


def grammar_text() -> str:
    before_call = r"(?=\s*(?:\(|::))"
    escape = _scoped("constant.character.escape", match=r"\\.")
    patterns = [
        _scoped("comment.line", match="(?:#|//).*"),
        _scoped("comment.block", begin=r"/\*", end=r"\*/"),
        _scoped("string.quoted.double", begin='"', end='"', patterns=[escape]),
        _scoped("constant.numeric.float", match=FLOAT),
        _scoped("constant.numeric.integer", match=INTEGER),
        _scoped("entity.name.function", match=rf"(?<=\bdef ){NAME}"),
        _scoped("keyword.control", match=_any_of(KEYWORDS)),
        _scoped("constant.language", match=_any_of(CONSTANTS)),
        _scoped("storage.type", match=_any_of(TYPES)),
        _scoped("variable.parameter", match=rf"\${NAME}"),
        _scoped("entity.other.attribute-name", match=f"(?<=::){NAME}"),
        _scoped("support.function", match=_any_of(sorted(BUILTINS)) + before_call),
        _scoped("entity.name.function", match=rf"{NAME}(?:\.{NAME})*{before_call}"),
        _scoped("variable.other", match=rf"{NAME}(?:\.{NAME})*"),
        _scoped("keyword.operator", match=OPERATOR),
    ]
    grammar = {"name": "DaphneDSL", "scopeName": "source.daphne", "patterns": patterns}
    return json.dumps(grammar, indent=2) + "\n"


if __name__ == "__main__":
    print(grammar_text(), end="")
