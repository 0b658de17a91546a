"""Cuts a matrix off from its past, so that the scheduler can forget the tasks that made it.

Dask remembers every task behind a block, in order to remake it if its worker dies. Here the blocks
are saved to the workers' disks and loaded by tasks that depend on nothing.
"""

import contextlib
import shutil
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Future, get_worker
from distributed.comm.addressing import get_address_host

from daphne_kernels.distributed.blocks import Blocks
from daphne_kernels.distributed.cluster import Cluster, new_name
from daphne_kernels.errors import KernelError
from daphne_kernels.registry import Array

_DISCARD_SECONDS = 5


class _Copy(NamedTuple):
    host: str
    path: Path


class _Checkpoint:
    """Its files last for as long as the history of some matrix holds it."""

    def __init__(self, client: Any) -> None:
        self.name = f"{client.id}-{new_name('checkpoint')}"
        weakref.finalize(self, _discard_soon, client, self.name)


def cut_history(cluster: Cluster, blocks: Blocks) -> None:
    checkpoint = _Checkpoint(cluster.client)

    def saved(places: Iterable[list[str] | None]) -> list[_Copy]:
        pairs = enumerate(zip(blocks.futures, places, strict=True))
        return cluster.gather(
            [_submit(cluster, on, _save, block, checkpoint.name, at) for at, (block, on) in pairs]
        )

    copies = [saved([None] * len(blocks))]
    with cluster.reachable():
        hosts = {get_address_host(address) for address in cluster.client.nthreads()}
    if len(hosts) > 1:  # a second copy outlives the loss of a whole machine
        copies.append(saved(sorted(hosts - {first.host}) for first in copies[0]))
    loaded = [
        _submit(cluster, [copy.host for copy in some], _load, *(copy.path for copy in some))
        for some in zip(*copies, strict=True)
    ]
    cluster.wait(loaded)
    blocks.hold(loaded, [checkpoint])


def discard_all(client: Any) -> None:
    """Before the client closes, after which nothing could delete the files."""
    if client.status == "running":
        with contextlib.suppress(TimeoutError):  # a frozen worker must not hold up the exit
            client.sync(_discard, client, client.id, callback_timeout=_DISCARD_SECONDS)


def _submit(
    cluster: Cluster, hosts: list[str] | None, function: Any, *arguments: Any
) -> Future[Any]:
    with cluster.reachable():
        key = new_name(function.__name__.strip("_"))
        future: Future[Any] = cluster.client.submit(function, *arguments, key=key, workers=hosts)
    return future


def _scratch(worker: Any) -> Path:
    """It holds the worker's own folder, which goes when the worker does."""
    return Path(worker.local_directory).parent


def _save(block: Array, name: str, number: int) -> _Copy:
    folder = _scratch(get_worker()) / name
    folder.mkdir(mode=0o700, exist_ok=True)
    np.save(path := folder / f"{number}.npy", block)
    return _Copy(get_address_host(get_worker().address), path)


def _load(*paths: Path) -> Array:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            block: Array = np.load(path)
            return block
    raise KernelError("cluster", f"a part of the matrix is lost: {paths[0]} no longer exists")


def _remove(prefix: str, dask_worker: Any) -> None:
    for folder in _scratch(dask_worker).glob(f"{prefix}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _discard_soon(client: Any, name: str) -> None:
    """The garbage collector may call this on any thread, so it must not wait."""
    if client.status == "running":
        client.loop.add_callback(_discard, client, name)


async def _discard(client: Any, prefix: str) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        await client.run(_remove, prefix, on_error="ignore")
