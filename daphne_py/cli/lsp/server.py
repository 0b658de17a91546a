"""The protocol's requests and notifications."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import daphne_py
from daphne_py.cli.lsp import descriptions, navigation
from daphne_py.cli.lsp.documents import Document, Documents
from daphne_py.diagnostics import DaphneError, Span
from daphne_py.resolve.expressions import Externals
from daphne_py.runtime.process import script_settings

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


class Server(LanguageServer):
    def __init__(self, externals: Externals) -> None:
        # Whole texts, since pygls would count the lines of an edit in Python's way.
        super().__init__("daphpy", daphne_py.__version__, types.TextDocumentSyncKind.Full)
        self.documents = Documents(externals)
        self.was_shut_down = False
        self._publishing: set[asyncio.Task[None]] = set()  # asyncio holds tasks only weakly
        for method, handler, options in _FEATURES:
            self.feature(method, options)(handler)

    def publish_later(self, analyzed: list[Document], edited: str = "") -> None:
        task = asyncio.create_task(_publish(self, analyzed, edited))
        self._publishing.add(task)
        task.add_done_callback(self._publishing.discard)

    def at(self, uri: str, position: types.Position) -> tuple[Document, int]:
        document = self.documents.get(uri)
        return document, document.positions.offset(position)


async def _is_current_when_analyzed(document: Document) -> bool:
    # A cancelled request must not cancel the analysis, for which others wait too.
    await asyncio.shield(asyncio.wrap_future(document.findings))
    return not document.observations.is_abandoned


async def _publish(ls: Server, analyzed: list[Document], edited: str = "") -> None:
    for document in analyzed:
        if await _is_current_when_analyzed(document):
            found = [_diagnostic(ls, document, each) for each in document.findings.result()]
            ls.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(document.uri, found, document.version)
            )
    # An editor asks for new hints by itself only in the document that changed.
    workspace = ls.client_capabilities.workspace
    is_supported = workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support
    if is_supported and any(
        each.uri != edited and not each.observations.is_abandoned for each in analyzed
    ):
        ls.workspace_inlay_hint_refresh(None)


def _diagnostic(ls: Server, document: Document, finding: DaphneError) -> types.Diagnostic:
    """A finding in another file is shown at the call or the import that leads there."""
    trail = [(finding.message, finding.span or Span(document.source, 0, 0)), *finding.calls]
    own = (span for _, span in trail if span.source is document.source)
    shown = next(own, Span(document.source, 0, 0))
    message = finding.message + (f"\nhint: {finding.hint}" if finding.hint else "")
    if finding.span and shown is not finding.span:
        message = f"{Path(finding.span.source.name).name}:{finding.line}: {message}"
    others = [(what, span) for what, span in trail if span is not shown]
    places = ls.documents.locations([span for _, span in others])
    related = map(types.DiagnosticRelatedInformation, places, (what for what, _ in others))
    return types.Diagnostic(
        range=document.positions.range(shown),
        message=message,
        severity=_SEVERITIES[finding.severity],
        code=finding.code,
        source="daphpy",
        related_information=list(related) or None,
    )


def _initialize(ls: Server, params: types.InitializeParams) -> None:
    ls.documents.encoding = types.PositionEncodingKind(ls.workspace.position_encoding).value


def _shutdown(ls: Server, params: None) -> None:
    ls.was_shut_down = True


def _changed(
    ls: Server, params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams
) -> None:
    uri, version = params.text_document.uri, params.text_document.version
    text = ls.workspace.get_text_document(uri).source
    ls.publish_later(ls.documents.change(uri, version, text), uri)


def _opened(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    _changed(ls, params)


def _closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.publish_later(ls.documents.close(uri))
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


def _saved(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    """Imports and data files that are not open may have changed meanwhile."""
    ls.publish_later(ls.documents.refresh(list(ls.documents.open)))


async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    document, offset = ls.at(params.text_document.uri, params.position)
    needs_sizes = descriptions.needs_sizes_to_hover(document, offset)
    if needs_sizes and not await _is_current_when_analyzed(document):
        return None
    return descriptions.hover(document, offset)


async def _inlay_hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint] | None:
    document, start = ls.at(params.text_document.uri, params.range.start)
    if not await _is_current_when_analyzed(document):
        return None
    return descriptions.inlay_hints(document, start, document.positions.offset(params.range.end))


async def _completion(ls: Server, params: types.CompletionParams) -> types.CompletionList:
    document, offset = ls.at(params.text_document.uri, params.position)
    if descriptions.needs_sizes_to_complete(document, offset):
        await _is_current_when_analyzed(document)
    return descriptions.completion(document, offset)


def _signature_help(ls: Server, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    return descriptions.signature_help(*ls.at(params.text_document.uri, params.position))


def _definition(ls: Server, params: types.DefinitionParams) -> list[types.Location]:
    document, offset = ls.at(params.text_document.uri, params.position)
    return ls.documents.locations(navigation.definitions(document, offset))


def _references(ls: Server, params: types.ReferenceParams) -> list[types.Location]:
    document, offset = ls.at(params.text_document.uri, params.position)
    roots = [folder.uri for folder in ls.workspace.folders.values()] or [ls.workspace.root_uri]
    folders = [Path(path) for uri in roots if uri and (path := to_fs_path(uri))]
    wants_definition = params.context.include_declaration
    with script_settings(None):
        found = navigation.references(ls.documents, document, offset, folders, wants_definition)
    return ls.documents.locations(found)


def _symbols(ls: Server, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return navigation.symbols(ls.documents.get(params.text_document.uri))


_FEATURES: list[tuple[str, Callable[..., object], object]] = [
    (types.INITIALIZE, _initialize, None),
    (types.SHUTDOWN, _shutdown, None),
    (types.TEXT_DOCUMENT_DID_OPEN, _opened, None),
    (types.TEXT_DOCUMENT_DID_CHANGE, _changed, None),
    (types.TEXT_DOCUMENT_DID_CLOSE, _closed, None),
    (types.TEXT_DOCUMENT_DID_SAVE, _saved, None),
    (types.TEXT_DOCUMENT_HOVER, _hover, None),
    (types.TEXT_DOCUMENT_INLAY_HINT, _inlay_hints, None),
    (types.TEXT_DOCUMENT_COMPLETION, _completion, types.CompletionOptions([".", '"'])),
    (types.TEXT_DOCUMENT_SIGNATURE_HELP, _signature_help, types.SignatureHelpOptions(["(", ","])),
    (types.TEXT_DOCUMENT_DEFINITION, _definition, None),
    (types.TEXT_DOCUMENT_REFERENCES, _references, None),
    (types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, _symbols, None),
]
