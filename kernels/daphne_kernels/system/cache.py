"""The user's own on-disk cache for compiled kernels and their plans.

It only ever saves time: an entry that is damaged or cannot be written is built again.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from daphne_kernels.rounding import ceil_div

MAX_BYTES = 64 << 20
_SUFFIX = ".daphpy"  # eviction touches nothing else, whichever folder the user names
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # even the smallest file takes this much of a disk
_HEADROOM = 1 / 4  # the share of MAX_BYTES that an eviction leaves free


def folder() -> Path:
    return Path(os.environ.get("DAPHPY_CACHE_DIR") or platformdirs.user_cache_dir("daphpy"))


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives. `key` must name everything that the result depends on."""
    path = _path(key)
    name = path.stem
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        content = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] == _digest(name, content):
            return content
    content = build()
    with contextlib.suppress(OSError):
        _store(path, _digest(name, content) + content)
    return content


def holds(key: str) -> bool:
    """The entry may still turn out to be damaged."""
    return os.access(_path(key), os.R_OK)


def _path(key: str) -> Path:
    return folder() / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _store(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A draft left by a killed process has the suffix too, so it is evicted in its turn.
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as draft:
        draft.write(entry)
    Path(draft.name).replace(path)
    # Listing the folder is slow, so it waits until the headroom is used up. The tally's length is
    # the number of blocks stored since then, by all processes.
    tally = path.with_stem("tally")
    with tally.open("ab") as marks:
        marks.write(bytes(ceil_div(len(entry), _BLOCK_BYTES)))
    if tally.stat().st_size * _BLOCK_BYTES > _HEADROOM * MAX_BYTES:
        tally.unlink()
        _evict_oldest(path.parent)


def _evict_oldest(directory: Path) -> None:
    entries = [(path.stat(), path) for path in directory.glob("*" + _SUFFIX)]
    blocks = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        blocks += ceil_div(status.st_size, _BLOCK_BYTES)
        if blocks * _BLOCK_BYTES > (1 - _HEADROOM) * MAX_BYTES:
            path.unlink(missing_ok=True)
