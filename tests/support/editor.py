"""Talks to `daphpy lsp` over stdio through pygls's client, one step at a time."""

import asyncio
import re

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from command import COMMAND


class Editor:
    def __init__(self, folder, *options):
        self.folder, self.loop = folder, asyncio.new_event_loop()
        self.client = LanguageClient("test", "1")
        self.version, self.open, self.published = 0, set(), asyncio.Queue()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def note(params):
            self.published.put_nowait(params)

        self.wait(self.client.start_io(*COMMAND, "lsp", *options, cwd=folder))
        hello = types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri())
        self.wait(self.client.initialize_async(hello))

    def wait(self, step):
        return self.loop.run_until_complete(asyncio.wait_for(step, 120))

    def uri(self, name="main.daph"):
        return (self.folder / name).as_uri()

    def type(self, text, name="main.daph"):
        """Replaces a buffer's text. A `|` in it is the cursor."""
        lines = re.split("\r\n|\n", text.partition("|")[0])
        self.cursor = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        uri, text = self.uri(name), text.replace("|", "", 1)
        self.version += 1
        self.file = types.TextDocumentIdentifier(uri)
        if name in self.open:
            change = types.TextDocumentContentChangeWholeDocument(text)
            versioned = types.VersionedTextDocumentIdentifier(self.version, uri)
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(versioned, [change])
            )
        else:
            item = types.TextDocumentItem(uri, "daphne", self.version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
            self.open.add(name)
        return self

    def close(self, name):
        self.open.remove(name)
        file = types.TextDocumentIdentifier(self.uri(name))
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(file))

    def diagnostics(self, name="main.daph", version=None):
        """The next that are published for that version, by default the one typed last."""
        while True:
            params = self.wait(self.published.get())
            if (params.uri, params.version) == (self.uri(name), version or self.version):
                return params.diagnostics

    def ask(self, request, params, **more):
        send = getattr(self.client, f"text_document_{request}_async")
        return self.wait(send(params(text_document=self.file, **more)))

    def at_cursor(self, request, params, **more):
        return self.ask(request, params, position=self.cursor, **more)

    def quit(self):
        self.wait(self.client.shutdown_async(None))
        self.client.exit(None)
        self.wait(self.client.stop())
        self.loop.close()
