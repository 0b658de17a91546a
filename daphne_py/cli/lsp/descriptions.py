"""Hover, inlay hints, completion and signature help: what the server says of names."""

import re
from itertools import islice
from pathlib import Path

from lsprotocol import types

from daphne_py.analysis.sketches import Known, SomeMatrix, SomeScalar, is_scalar
from daphne_py.cli.lsp.cursor import Cursor
from daphne_py.cli.lsp.documents import Document
from daphne_py.cli.repl.completion import completions, is_in_code, open_call, parameter_place
from daphne_py.cli.repl.echo import summary
from daphne_py.cli.repl.help import Form, forms, imported_file
from daphne_py.diagnostics import Span
from daphne_py.syntax import nodes
from daphne_py.values.containers import Dict, List
from daphne_py.values.dims import dims_text
from daphne_py.values.frame import Frame
from daphne_py.values.matrix import Matrix

_MOST_MEMBERS = 20  # that a hover lists
_MOST_COMPLETIONS = 500  # the editor asks again as the word grows
_MOST_WITH_HELP = 50
_Kind = types.CompletionItemKind
_KINDS = {  # by the note that the REPL shows
    "function": _Kind.Function,
    "builtin": _Kind.Function,
    "cast": _Kind.Function,
    "parameter": _Kind.Property,
    "keyword": _Kind.Keyword,
    "type": _Kind.TypeParameter,
    "kernel": _Kind.EnumMember,
    "library": _Kind.File,
    "": _Kind.File,
}


def described(value: Known) -> str:
    """Such as `7x13 f64`, with `?` for an unknown size."""
    if value is None:
        return "unknown"
    if isinstance(value, Matrix):
        return f"{dims_text(value.dims)} {value.type}"
    if isinstance(value, SomeMatrix):
        rows, rest = value.sizes
        sizes = ["?" if rows is None else rows, *(["?"] if rest is None else rest)]
        return f"{dims_text(sizes)} {value.type or 'matrix'}"
    if isinstance(value, SomeScalar):
        return str(value.type or "scalar")
    return (" = " if is_scalar(value) else " ").join(summary(value))


def _members(value: Known) -> list[str]:
    pairs: list[tuple[object, str]] = []
    if isinstance(value, Dict):
        pairs = [(key, described(each)) for key, each in value.entries.items()]
    elif isinstance(value, List):
        pairs = [(at, described(each)) for at, each in enumerate(value.elements)]
    elif isinstance(value, Frame):
        pairs = [(label, str(c.type)) for label, c in zip(value.labels, value.columns, strict=True)]
    lines = [f"  {key}: {text}" for key, text in pairs[:_MOST_MEMBERS]]
    return lines + ["  ..."] * (len(pairs) > _MOST_MEMBERS)


def _code(text: str, language: str = "") -> str:
    """A fence that no backticks in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _help(form: Form) -> str:
    """A builtin's help is Markdown. A comment in a script is plain text."""
    return _code(form.help) if form.help and form.heading.startswith("def ") else form.help


def _markdown(*parts: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(filter(None, parts)))


def _documentation(found: list[Form]) -> types.MarkupContent:
    return _markdown(*(part for f in found for part in (_code(f.heading, "daphne"), _help(f))))


def cursor_at(document: Document, offset: int) -> Cursor:
    return Cursor(document.index, document.observations, document.source.text, offset)


def needs_sizes_to_hover(document: Document, offset: int) -> bool:
    mention = document.index.at(offset)
    return mention.symbol.kind == "variable" if mention else bool(word_at(document, offset))


def hover(document: Document, offset: int) -> types.Hover | None:
    index = document.index
    mention = index.at(offset)
    if mention is None:
        return _hover_in_broken_statement(document, offset)
    node, contents = mention.node, _markdown()
    if isinstance(node, nodes.Import):
        prefixes = [prefix for prefix, _ in index.bindings.imports.get(node, ())]
        texts = filter(None, (imported_file(index.functions, prefix) for prefix in prefixes))
        contents = _markdown(*map(_code, texts))
    elif mention.symbol.kind != "variable":
        contents = _documentation(forms(cursor_at(document, 0), node.name))
    elif isinstance(node, nodes.Name):
        contents = _variable(node.name, document.observations.value(node))
    return types.Hover(contents, document.positions.range(mention.span)) if contents.value else None


def _variable(name: str, value: Known) -> types.MarkupContent:
    return _markdown(_code("\n".join([f"{name}: {described(value)}", *_members(value)])))


def word_at(document: Document, offset: int) -> str:
    """The name at the cursor by the text alone, as a broken statement has no tree."""
    text, typed = document.source.text, cursor_at(document, offset).typed
    if not document.resolved.parsed.errors or not is_in_code(typed):
        return ""
    start = text.rfind("\n", 0, offset) + 1
    words = re.compile(r"[\w.]+|\n").finditer(text, start)
    word = next((each for each in words if each.end() >= offset), None)
    return word[0].strip() if word and word.start() <= offset else ""


def _hover_in_broken_statement(document: Document, offset: int) -> types.Hover | None:
    cursor, word = cursor_at(document, offset), word_at(document, offset)
    if word in cursor:
        return types.Hover(_variable(word, cursor.peek(word)))
    found = forms(cursor, word)
    return types.Hover(_documentation(found)) if found else None


def inlay_hints(document: Document, start: int, end: int) -> list[types.InlayHint]:
    """After each variable that is assigned a matrix or a frame of which some size is known."""
    hints, pending = [], list(document.index.statements)
    while pending:
        node = pending.pop()
        pending += [node.body] if isinstance(node, nodes.Function) else nodes.substatements(node)
        for variable, region in node.targets if isinstance(node, nodes.Assignment) else ():
            if region is None and start <= variable.span.end <= end:
                value = document.observations.value(variable)
                is_sized = isinstance(value, SomeMatrix) and value.sizes != (None, None)
                if is_sized or isinstance(value, Matrix | Frame):
                    place = document.positions.position(variable.span.end)
                    label = f": {described(value)}"
                    hints.append(types.InlayHint(place, label, types.InlayHintKind.Type))
    return sorted(hints, key=lambda hint: (hint.position.line, hint.position.character))


def needs_sizes_to_complete(document: Document, offset: int) -> bool:
    """Whether a dict's key is being typed. Other completions do not wait for the analysis."""
    return bool(re.search(r'\[\s*"[^"]*$', document.source.text[max(0, offset - 200) : offset]))


def completion(document: Document, offset: int) -> types.CompletionList:
    cursor, path = cursor_at(document, offset), document.source.path
    offered = completions(cursor, cursor.typed, described, path.parent if path else Path())
    found = list(islice(offered, _MOST_COMPLETIONS))
    items, ranges = [], dict[int, types.Range]()
    for order, each in enumerate(found):
        note, text, typed = each.display_meta_text, each.text, -each.start_position
        if not note:  # of a path, the REPL offers only the rest, and editors want the whole name
            text = each.display_text
            typed = len(text.removesuffix("/")) - len(each.text)
        if typed not in ranges:
            ranges[typed] = document.positions.range(Span(document.source, offset - typed, offset))
        item = types.CompletionItem(
            label=text,
            kind=_KINDS.get(note, _Kind.Variable),
            detail=None if note in ("", "unknown") else note,
            sort_text=f"{order:03}",
            text_edit=types.TextEdit(ranges[typed], text),
        )
        if note in ("function", "builtin") and len(found) <= _MOST_WITH_HELP:
            callable_as = forms(cursor, text)
            item.detail, item.documentation = callable_as[0].heading, _documentation(callable_as)
        items.append(item)
    return types.CompletionList(is_incomplete=len(found) > _MOST_WITH_HELP, items=items)


def signature_help(document: Document, offset: int) -> types.SignatureHelp | None:
    cursor = cursor_at(document, offset)
    found = open_call(cursor, cursor.typed)
    signatures = []
    for form, current in found:
        signature, units = form.signature, document.positions.units
        places = [p for name in signature.names if (p := parameter_place(signature, name))]
        parameters = [
            types.ParameterInformation((units(signature.text[:a]), units(signature.text[:b])))
            for a, b in places
        ]
        signatures.append(
            types.SignatureInformation(
                label=signature.text,
                documentation=_markdown(_help(form)),
                parameters=parameters,
                active_parameter=places.index(current) if current in places else len(places),
            )
        )
    if not found:
        return None
    active = next((at for at, (_, current) in enumerate(found) if current), 0)
    return types.SignatureHelp(signatures, active, signatures[active].active_parameter)
