"""The sizes that a file states in its header or its `.meta` file. No cell is read."""

from contextlib import suppress
from pathlib import Path

from daphne_py.analysis.sketches import Known, Sizes, some_matrix
from daphne_py.builtins import BUILTINS
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.diagnostics import FAILURES
from daphne_py.formats import files, meta
from daphne_py.resolve.program import Bindings
from daphne_py.values.containers import Dict

# The builtins that write a kind of file, by those that read it.
_WRITERS = {
    "readMatrix": ("write", "writeMatrix", "writeFrame"),
    "readTensor": ("writeTensors",),
    "readTensors": ("writeTensors",),
}


class Files:
    """What is on disk counts only as long as the script cannot have written it."""

    def __init__(self, bindings: Bindings) -> None:
        self.loops = 0  # around the code at hand, in which a later write comes before a read too
        self.uses = 0  # how often the code so far may have touched a file
        self._named = {*bindings.builtins.values(), *filter(None, bindings.function_names.values())}
        self._written: set[tuple[Builtin, Path | None]] = set()  # None is any file
        self._seen: dict[tuple[bool, str], Known] = {}

    def state(self) -> tuple[int, bool]:
        return len(self._written), self.loops > 0

    def lose_track(self) -> None:
        """Code that is not followed may use any builtin that the script names."""
        self.uses += 1
        self._written.update((each, None) for each in self._named if not each.pure)

    def call(self, builtin: Builtin, values: list[Known], keywords: list[str]) -> Known:
        """Notes the call of a builtin that acts. If it reads a file, gives what that holds."""
        bound = builtin.bound(len(values), keywords)
        given = {parameter.name: values[at] for parameter, at in bound if at is not None}
        filename = given.get("filename")
        self.uses += builtin.name in _WRITERS or any(builtin.name in w for w in _WRITERS.values())
        # The run will say what is wrong. Links in a loop give a RuntimeError.
        with suppress(*FAILURES, OSError, RuntimeError, ValueError):
            path = Path(filename).resolve() if isinstance(filename, str) else None
            if builtin.name not in _WRITERS or _is_foreign(builtin):
                self._written.add((builtin, path))
            elif isinstance(filename, str) and "options" not in given:
                found = self._read(builtin, filename) if self._is_kept(builtin, path) else None
                if "name" not in given or not isinstance(found, Dict):
                    return found
                return found.entries.get(name) if isinstance(name := given["name"], str) else None
        return None

    def _is_kept(self, reader: Builtin, path: Path | None) -> bool:
        writes = [(each, None) for each in self._named] if self.loops else self._written
        return not any(
            _is_foreign(writer) or (writer.name in _WRITERS[reader.name] and file in (None, path))
            for writer, file in writes
        )

    def _read(self, reader: Builtin, filename: str) -> Known:
        if (key := (reader.name == "readMatrix", filename)) not in self._seen:
            self._seen[key] = None
            if Path(filename).is_file():
                self._seen[key] = _matrix(filename) if key[0] else _tensors(Path(filename))
        return self._seen[key]


def _is_foreign(builtin: Builtin) -> bool:
    """A Python function may write anything."""
    return builtin.name not in BUILTINS or builtin not in BUILTINS[builtin.name].forms


def _matrix(filename: str) -> Known:
    extension, path = files.extension_of(filename), Path(filename)
    described = meta.current(meta.read(path, lambda message, hint: None))
    if extension == ".npy":
        from daphne_py.formats.codecs import npy

        return None if described else npy.outline(path)
    if not described:
        return None
    rows, cols = described.shape
    return some_matrix(Sizes(rows, (cols,)), None if described.labels else described.types[0])


def _tensors(path: Path) -> Dict | None:
    from daphne_py.formats.models import tensors

    found = tensors.outlines(path)
    return None if found is None else Dict(found)
