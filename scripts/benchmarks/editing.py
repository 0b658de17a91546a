"""The language server: from an edit of a script of 2,000 lines to each answer, over stdio."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.timing import print_table

URI, ROUNDS, SCREEN = "untitled:long.daph", 7, 60
# Twenty lines, in which no two copies have the same sizes.
_SECTION = """\
# A layer, and a few steps of training for it.
def layer{i}(X: matrix, W: matrix, b: matrix) -> matrix {{
    H = X @ W + b;
    return max(H, 0.0);
}}

n{i} = {i} + 8;
X{i} = rand(n{i}, 13, 0.0, 1.0, 1.0, {i});
W{i} = fill(0.1, 13, 5);
b{i} = fill(0.0, 1, 5);
for (step in 1:100) {{
    E = layer{i}(X{i}, W{i}, b{i}) - 1.0;
    W{i} = W{i} - 0.01 * t(X{i}) @ E;
}}
loss{i} = sum(layer{i}(X{i}, W{i}, b{i}) ^ 2);
if (loss{i} > 1.0) {{
    print("loss: " + loss{i});
}}
top{i} = X{i}[0:4, ];

"""


async def _measure() -> list[tuple[str, str, str, str]]:
    lines = "".join(_SECTION.format(i=i) for i in range(100)).split("\n")
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue[int | None]()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def note(params: types.PublishDiagnosticsParams) -> None:
        published.put_nowait(params.version)

    await client.start_io(sys.executable, "-m", "daphne_py", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    (server,) = psutil.Process().children()
    item = types.TextDocumentItem(URI, "daphne", 0, "\n".join(lines))
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await published.get()
    file, line = types.TextDocumentIdentifier(URI), 1014  # loss50 = sum(layer50(X50, ...
    function, variable = types.Position(line, 16), types.Position(line, 22)
    screen = types.Range(types.Position(line - SCREEN, 0), types.Position(line, 0))
    requests: dict[str, Callable[[], Awaitable[object]]] = {
        "Errors and warnings": published.get,
        "Hover": lambda: client.text_document_hover_async(types.HoverParams(file, variable)),
        "Inlay hints": lambda: client.text_document_inlay_hint_async(
            types.InlayHintParams(file, screen)
        ),
        "Completion": lambda: client.text_document_completion_async(
            types.CompletionParams(file, function)
        ),
        "Signature help": lambda: client.text_document_signature_help_async(
            types.SignatureHelpParams(file, variable)
        ),
        "Definition": lambda: client.text_document_definition_async(
            types.DefinitionParams(file, function)
        ),
        "References": lambda: client.text_document_references_async(
            types.ReferenceParams(types.ReferenceContext(True), file, function)
        ),
        "Symbols": lambda: client.text_document_document_symbol_async(
            types.DocumentSymbolParams(file)
        ),
    }
    rows, version = [], 0
    for name, request in requests.items():
        waits, work = [], []
        for _ in range(ROUNDS):
            version += 1
            lines[line + 5] = f"half = X50 @ fill({version}, "  # a statement being typed
            edit = types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version, URI),
                [types.TextDocumentContentChangeWholeDocument("\n".join(lines))],
            )
            start, used = time.perf_counter(), sum(server.cpu_times()[:2])
            client.text_document_did_change(edit)
            if not await request():
                raise AssertionError(f"no answer: {name}")
            waits.append(time.perf_counter() - start)
            work.append(sum(server.cpu_times()[:2]) - used)
            if request != published.get:
                await published.get()
        wait, cpu = (f"{statistics.median(each) * 1e3:.0f}" for each in (waits, work))
        rows.append((name, wait, cpu, "200"))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()  # type: ignore[no-untyped-call]
    return rows


def main() -> None:
    header = ("Answer after an edit", "ms", "The server's CPU, ms", "Target, ms")
    print_table(header, asyncio.run(_measure()))
