"""Definitions, references and the symbols of a document."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from lsprotocol import types

from daphne_py.cli.lsp.cursor import end_of
from daphne_py.cli.lsp.descriptions import word_at
from daphne_py.cli.lsp.documents import Document, Documents
from daphne_py.cli.lsp.index import Index, Mention, Symbol, file_of
from daphne_py.diagnostics import Span
from daphne_py.syntax import nodes


def _mention(document: Document, offset: int) -> Mention | None:
    """In a broken statement, it is the nearest one with the same text."""
    if found := document.index.at(offset):
        return found
    word = word_at(document, offset)
    same = [each for each in document.index.mentions if each.span.text == word] if word else []
    earlier = [each for each in same if each.span.start < offset]
    if not same and (overloads := document.index.functions.get(word)):
        node = overloads[0].node
        return Mention(node.span, Symbol("function", node.name, file_of(node.span.source)), node)
    return earlier[-1] if earlier else next(iter(same), None)


def _mentions(symbol: Symbol, indexes: Iterable[Index]) -> list[Mention]:
    by_file = {index.file: index for index in indexes}
    return [each for index in by_file.values() for each in index.mentions if each.symbol == symbol]


def definitions(document: Document, offset: int) -> list[Span]:
    """A variable's first assignment, a function's overloads, or an imported file."""
    index, mention = document.index, _mention(document, offset)
    if mention is None:
        return []
    if isinstance(mention.node, nodes.Import):
        modules = [module for _, module in index.bindings.imports.get(mention.node, ())]
        return [Span(each.statements[0].span.source, 0, 0) for each in modules if each.statements]
    homes = (each for each in (index, *index.imported()) if each.file == mention.symbol.file)
    found = [each.span for each in _mentions(mention.symbol, homes) if each.defines]
    return found[:1] if mention.symbol.kind == "variable" else found


def references(
    documents: Documents,
    document: Document,
    offset: int,
    folders: list[Path],
    with_definition: bool,
) -> list[Span]:
    mention = _mention(document, offset)
    if mention is None:
        return []
    symbol, indexes = mention.symbol, [document.index]
    if symbol.file and symbol.owner is None:  # other scripts can import it
        others = documents.mentioning(symbol.name, folders)
        indexes = [*chain(indexes, document.index.imported(), others)]
    left_out = [] if with_definition else definitions(document, offset)
    skipped = {(file_of(span.source), span.start) for span in left_out}
    spans = [each.span for each in _mentions(symbol, indexes)]
    files = {source: file_of(source) for source in {span.source for span in spans}}
    return [span for span in spans if (files[span.source], span.start) not in skipped]


def symbols(document: Document) -> list[types.DocumentSymbol]:
    """Imports, functions and variables. A function has its own variables under it."""
    index, positions = document.index, document.positions
    top: list[types.DocumentSymbol] = []
    by_owner: dict[int | None, list[types.DocumentSymbol]] = {None: top}
    seen = set()
    for span, symbol, node, defines in index.mentions:
        if isinstance(node, nodes.Import):
            place = positions.range(span)
            top.append(types.DocumentSymbol(span.text, types.SymbolKind.Module, place, place))
        elif isinstance(node, nodes.Function):
            whole = Span(span.source, span.source.text.rfind("def", 0, span.start), end_of(node))
            definition = index.bindings.definitions.get(node)
            function = types.DocumentSymbol(
                name=node.name,
                kind=types.SymbolKind.Function,
                range=positions.range(whole),
                selection_range=positions.range(span),
                detail=definition.function.signature.text if definition else None,
                children=by_owner.setdefault(span.start, []),
            )
            top.append(function)
        elif defines and symbol not in seen and symbol.owner in by_owner:
            seen.add(symbol)
            place = positions.range(span)
            variable = types.DocumentSymbol(span.text, types.SymbolKind.Variable, place, place)
            by_owner[symbol.owner].append(variable)
    return top
