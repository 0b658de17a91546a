"""Finds the files that an `import` statement means, and the prefix that each gets."""

import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from daphne_py.diagnostics import DaphneError, Source, spelling_hint
from daphne_py.syntax import nodes

# DAPHNE's `daphnedsl_import_paths`: "default_dirs" are searched, and other keys name libraries.
ImportPaths = Mapping[str, Sequence[str | os.PathLike[str]]]
# An editor's texts by their resolved paths. They take the place of those files.
Buffers = Mapping[Path, Source]

STDLIB = Path(__file__).parents[1] / "stdlib"


def imported_files(
    node: nodes.Import, paths: ImportPaths, taken: Container[str], buffers: Buffers
) -> list[tuple[str, Path]]:
    """Each file with its prefix. `taken` holds the prefixes of the script's earlier imports."""
    written = Path(node.path)
    prefix = node.alias or written.stem
    try:
        if node.path in paths and node.path != "default_dirs":
            return [(f"{prefix}.{file.stem}", file) for file in _library(paths[node.path])]
        file = _find(written, node.span.source.path, paths.get("default_dirs", ()), buffers)
    except (OSError, RuntimeError, ValueError) as error:  # RuntimeError: links in a loop
        raise DaphneError("import", f"cannot import {node.path}: {error}") from None
    if prefix in taken and node.alias is None:
        prefix = f"{file.resolve().parent.name}.{prefix}"
    if prefix in taken:
        message = f"the prefix `{prefix}` already belongs to another import"
        raise DaphneError("import", message, hint='choose another with `as "name"`')
    return [(prefix, file)]


def _library(folders: Sequence[str | os.PathLike[str]]) -> list[Path]:
    files = (file for folder in folders for file in sorted(Path(folder).iterdir()))
    return [file for file in files if file.suffix in (".daph", ".daphne")]


def _find(
    written: Path,
    importer: Path | None,
    default_dirs: Sequence[str | os.PathLike[str]],
    buffers: Buffers,
) -> Path:
    places = [(importer.parent if importer else Path()) / written]
    places += [Path(folder) / written for folder in default_dirs]
    existing = [place for place in places if place.is_file() or place.resolve() in buffers]
    found = list({place.resolve(): place for place in existing}.values())
    if len(found) > 1:
        raise DaphneError("import", f"{written} is ambiguous: it is both {found[0]} and {found[1]}")
    if found:
        return found[0]
    # The shipped files come last, so that a new one never changes what a script means.
    if ".." not in written.parts and (STDLIB / written).is_file():
        return STDLIB / written
    hint = _shipped_hint(written) or "looked for " + ", ".join(dict.fromkeys(map(str, places)))
    raise DaphneError("import", f"cannot find {written}", hint=hint)


def _shipped_hint(written: Path) -> str | None:
    shipped = [file.relative_to(STDLIB) for file in STDLIB.rglob("*.daph")]
    near = [file.as_posix() for file in shipped if file.parts[:1] == written.parts[:1]]
    return spelling_hint(written.as_posix(), near)
