"""Replaces a file, and the sidecar that describes it, so that a crash leaves the old or the new.

Two names cannot change in one step. So while the file is swapped, both versions of the sidecar
wait under hidden names that spell out which version of the file each describes. Whenever the
process dies, `find_sidecar` gives the right one, and other programs see the right one or none.
"""

import contextlib
import errno
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

T = TypeVar("T")
S = TypeVar("S")


@contextlib.contextmanager
def replacing(
    path: Path, sidecar: tuple[str, Callable[[Path], bytes]] | None = None
) -> Iterator[BinaryIO]:
    """A file whose content becomes that of `path` if the block ends without an error.

    `sidecar` is a suffix for the name, such as ".meta", and what makes its content from the new
    file.
    """
    target = _real(path)
    draft = _hidden(target, f"{os.urandom(6).hex()}.tmp")
    try:
        with _created(draft, like=target) as file:
            yield file
        content = sidecar[1](draft) if sidecar else b""
        with _locked(target.parent):
            if sidecar is None:
                draft.replace(target)
            else:
                _swap(draft, target, _sidecars(path, sidecar[0]), content)
            _sync(target.parent)
    finally:
        _discard(draft)


def read_pair(path: Path, read_sidecar: Callable[[], S], read: Callable[[S], T]) -> T:
    """Read one version of a file with that version's sidecar, whatever is written meanwhile.

    Writers wait only while the sidecar is read, unless one of them forces a second attempt.
    """
    for is_last in (False, True):
        with contextlib.ExitStack() as pinned, contextlib.ExitStack() as lock:
            lock.enter_context(_locked(_real(path).parent, shared=True))
            pinned.enter_context(_opened(path))  # so that no later version gets its inode
            before, sidecar = version(path), read_sidecar()
            if not is_last:
                lock.close()
            try:
                result = read(sidecar)
            except Exception:
                if version(path) == before:
                    raise
            else:
                if version(path) == before:
                    return result
    raise OSError(errno.EBUSY, "it changed while it was being read")


def find_sidecar(path: Path, suffix: str) -> Path | None:
    """The sidecar that describes what is now in `path`."""
    places = _sidecars(path, suffix)
    places += [_hidden(place, version(path)) for place in places]
    return next((place for place in places if place.exists()), None)


def version(path: Path) -> str:
    """Changes with a file's content, but not with its name."""
    status = path.stat()
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"


def _swap(draft: Path, target: Path, sidecars: list[Path], content: bytes) -> None:
    old, new = version(target) if target.exists() else "none", version(draft)
    backup = draft.with_suffix(".old")
    try:
        for sidecar in sidecars:
            with _created(_hidden(sidecar, new), like=sidecar, fallback=target) as file:
                file.write(content)
        with contextlib.suppress(OSError):  # there may be no old file, or no hard links
            backup.hardlink_to(target)
        for sidecar in sidecars:
            if sidecar.exists():
                sidecar.replace(_hidden(sidecar, old))
        _sync(target.parent)
        draft.replace(target)
        _sync(target.parent)
        try:
            _hidden(sidecars[0], new).replace(sidecars[0])
        except OSError:
            if backup.exists():
                backup.replace(target)
            raise
    finally:
        _discard(backup)
        kept, dropped = (new, old) if target.exists() and version(target) == new else (old, new)
        for sidecar in sidecars:
            _discard(_hidden(sidecar, dropped))
            if _hidden(sidecar, kept).exists():
                _hidden(sidecar, kept).replace(sidecar)


def _sidecars(path: Path, suffix: str) -> list[Path]:
    """Beside the file itself, and beside a link to it, where DAPHNE looks."""
    return list(dict.fromkeys(_real(Path(f"{each}{suffix}")) for each in (_real(path), path)))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _hidden(path: Path, tag: str) -> Path:
    # Shortened, since the name itself may be as long as the system allows.
    return path.parent / f".{path.name[:32]}.{zlib.crc32(os.fsencode(path.name)):08x}.{tag}"


@contextlib.contextmanager
def _created(path: Path, like: Path, fallback: Path | None = None) -> Iterator[BinaryIO]:
    """A new file with the owner and permissions of `like`, on disk when the block ends."""
    model = _replaceable(like) or (_replaceable(fallback) if fallback else None)
    mode = stat.S_IMODE(model.st_mode) if model else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if model and sys.platform != "win32":
            for owner in ((-1, model.st_gid), (model.st_uid, -1)):
                with contextlib.suppress(OSError):  # only some users may give a file away
                    os.fchown(file.fileno(), *owner)
            with contextlib.suppress(OSError):  # some file systems have no permissions
                os.fchmod(file.fileno(), mode)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _replaceable(path: Path) -> os.stat_result | None:
    """A rename would get past what stops an ordinary write, so that is checked here."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, f"{path.name} is not a regular file")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, f"{path.name} is read-only")
    return status


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int | None]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:  # on Windows, or in a folder that may be written but not listed
        yield None
        return
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """Keeps readers and other writers from pairing one writer's file with another's sidecar."""
    with _opened(folder) as descriptor, contextlib.ExitStack() as ending:
        if descriptor is not None and sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                # Closing is not enough: a process forked meanwhile would hold the lock for good.
                ending.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _sync(folder: Path) -> None:
    with _opened(folder) as descriptor, contextlib.suppress(OSError):
        if descriptor is not None:
            os.fsync(descriptor)


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
