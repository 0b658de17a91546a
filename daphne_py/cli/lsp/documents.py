"""The scripts that the editor has open, and the work on each version of them.

Names are resolved by whoever first needs them. Sizes can take long, so one thread works them out
in the background, and drops a version as soon as there is a newer one.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.uris import to_fs_path

from daphne_py.analysis.findings import Resolved, analyze, resolve
from daphne_py.analysis.incremental import Effects
from daphne_py.analysis.observations import Observations
from daphne_py.cli.lsp.index import Index
from daphne_py.cli.lsp.positions import Positions
from daphne_py.diagnostics import DaphneError, Source, Span
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.scope import Scope
from daphne_py.runtime.process import script_settings

_MOST_FOLDERS = 2000  # that are searched for references


class Document:
    """One version of a script, with the versions of the open files that it may import."""

    def __init__(
        self,
        uri: str,
        version: int | None,
        source: Source,
        positions: Positions,
        externals: Externals,
    ) -> None:
        self.uri, self.version, self.source, self.positions = uri, version, source, positions
        self.observations = Observations(source)
        self.findings: Future[list[DaphneError]] = Future()
        self._externals = externals
        self._resolved: Resolved | None = None
        self._lock = threading.Lock()

    @property
    def resolved(self) -> Resolved:
        with self._lock, script_settings(None):
            if self._resolved is None:
                self._resolved = resolve(self.source, Scope({}, (), {}), self._externals)
            return self._resolved

    @cached_property
    def index(self) -> Index:
        return Index(self.resolved)

    def analyze(self, effects: Effects) -> list[DaphneError]:
        if self.observations.is_abandoned:
            return []
        with script_settings(None):
            return analyze(self.resolved, self.observations, effects).findings


class Documents:
    def __init__(self, externals: Externals) -> None:
        self.encoding = "utf-16"
        self.open: dict[str, Document] = {}
        self._externals = externals
        self._effects: dict[str, Effects] = {}  # whose contents only the analyzer touches
        self._analyzer = ThreadPoolExecutor(1)

    def get(self, uri: str) -> Document:
        if uri not in self.open:
            raise JsonRpcInvalidParams(f"{uri} is not open")
        return self.open[uri]

    def change(self, uri: str, version: int, text: str) -> list[Document]:
        """Gives the documents whose analysis has started anew."""
        file = to_fs_path(uri) if uri.startswith("file:") else None
        source = Source(text, file or uri, Path(file) if file else None)
        positions = Positions(source.text, self.encoding, text.startswith("\ufeff"))
        self._abandon(uri)
        self.open[uri] = Document(uri, version, source, positions, self._externals)
        return self.refresh([uri, *(each for each in self._importers() if each != uri)])

    def close(self, uri: str) -> list[Document]:
        self._abandon(uri)
        self.open.pop(uri, None)
        self._effects.pop(uri, None)
        return self.refresh(self._importers())

    def close_all(self) -> None:
        for uri in self.open:
            self._abandon(uri)
        self._analyzer.shutdown(cancel_futures=True)

    def refresh(self, uris: list[str]) -> list[Document]:
        externals = self._with_buffers()
        for uri in uris:
            self._abandon(uri)
            old = self.open[uri]
            new = self.open[uri] = Document(uri, old.version, old.source, old.positions, externals)
            new.findings = self._analyzer.submit(new.analyze, self._effects.setdefault(uri, {}))
        return [self.open[uri] for uri in uris]

    def _abandon(self, uri: str) -> None:
        if uri in self.open:
            self.open[uri].observations.is_abandoned = True

    def _importers(self) -> list[str]:
        return [uri for uri, each in self.open.items() if "import" in each.source.text]

    def _with_buffers(self) -> Externals:
        sources = (each.source for each in self.open.values())
        return self._externals._replace(buffers={s.path.resolve(): s for s in sources if s.path})

    def locations(self, spans: list[Span]) -> list[types.Location]:
        files = {each.source: (each.uri, each.positions) for each in self.open.values()}
        for source in {span.source for span in spans} - files.keys():
            uri = Path(os.path.abspath(source.path)).as_uri() if source.path else source.name  # noqa: PTH100
            files[source] = uri, Positions(source.text, self.encoding)
        return [types.Location(files[s.source][0], files[s.source][1].range(s)) for s in spans]

    def mentioning(self, word: str, folders: list[Path]) -> Iterator[Index]:
        """The scripts that have this word, of those that are open or under the folders."""
        yield from (each.index for each in self.open.values() if word in each.source.text)
        externals = self._with_buffers()
        for path in (path for folder in folders for path in _scripts_under(folder)):
            with suppress(DaphneError):  # a file that cannot be read has no references
                if (
                    path.resolve() not in externals.buffers
                    and word in (s := Source.read(path)).text
                ):
                    yield Index(resolve(s, Scope({}, (), {}), externals))


def _scripts_under(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in islice(os.walk(root), _MOST_FOLDERS):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = (
            Path(folder, name) for name in sorted(names) if name.endswith((".daph", ".daphne"))
        )
        yield from filter(Path.is_file, paths)
