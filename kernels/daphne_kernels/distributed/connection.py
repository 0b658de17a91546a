"""A client for the length of a command: to workers of its own, or to the user's scheduler."""

import asyncio
import contextlib
import importlib.metadata
import logging
import socket
import tempfile
from collections.abc import Iterator
from typing import Any

import dask.config
import distributed
from distributed.comm.addressing import parse_address, parse_host_port

from daphne_kernels.distributed import checkpoint, no_http, signals
from daphne_kernels.errors import KernelError
from daphne_kernels.system import threads

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 5
_USUAL_PORT = 8786
_LOGGERS = ("distributed", "distributed.client", "distributed.gc")  # each has a level of its own
_distributed: Any = distributed  # mostly without annotations


@contextlib.contextmanager
def connected(address: str, workers: int | None = None) -> Iterator[Any]:
    """`address` may be "local", for a worker on each core, but no more than `workers`."""
    with signals.orderly_exit() as stack:
        # Whatever matters to the script is raised as its error. Dask would also log it.
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        if address == "local":
            yield _start(stack, min(workers or threads.count(), threads.count()))
        else:
            yield _join(stack, address)


def _start(stack: contextlib.ExitStack, workers: int) -> Any:
    try:
        # Other users can reach the loopback too. The key goes to the workers through pipes.
        security = _distributed.Security.temporary()
    except ImportError:
        message = "--dask local needs the package cryptography; pip install 'daphpy[dask]'"
        raise KernelError("option", message) from None
    parent = dask.config.get("temporary-directory", None)
    settings: dict[str, Any] = {
        "distributed.worker.profile.enabled": False,
        "logging": dict.fromkeys(_LOGGERS, "critical"),  # the workers inherit the settings
    }
    for server in ("distributed.scheduler", "distributed.worker"):
        settings[f"{server}.http.routes"] = []  # for the moment before the preload runs
        settings[f"{server}.preload"] = [no_http.__name__, *dask.config.get(f"{server}.preload")]
    try:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="daphpy-", dir=parent, ignore_cleanup_errors=True)
        )
        stack.enter_context(dask.config.set({**settings, "temporary-directory": folder}))
        with signals.held():
            cluster = _distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                security=security,
                dashboard_address=None,
                # Dask opens a port for HTTP even with no dashboard, and would ask for 8787.
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
                silence_logs=logging.CRITICAL + 1,
            )
            stack.callback(cluster.close)
            client = _distributed.Client(cluster, set_as_default=False)
            stack.callback(client.close)
    except (OSError, RuntimeError) as error:
        raise KernelError("cluster", f"cannot start Dask workers: {error}") from None
    return client


def _join(stack: contextlib.ExitStack, address: str) -> Any:
    try:
        scheme, place = parse_address(address)
        host, port = parse_host_port(place, _USUAL_PORT)
        if not (host and 0 < port < 2**16 and scheme in ("tcp", "tls")):
            raise ValueError(address)
    except ValueError:
        message = f"--dask takes `local` or an address such as tcp://host:8786, not `{address}`"
        raise KernelError("option", message) from None
    try:
        # Dask keeps trying a closed port until its time is up.
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
        address = address if place.endswith(f":{port}") else f"{address}:{port}"
        asyncio.run(_require_scheduler(address))
        client = _distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # what listens there may answer anything
        reason = getattr(error, "strerror", None) or error
        raise KernelError("cluster", f"no Dask scheduler answers at {address}: {reason}") from None
    stack.callback(client.close)
    _require_same_version(client)
    stack.callback(checkpoint.discard_all, client)
    return client


async def _require_scheduler(address: str) -> None:
    """A client would wait for ever for the greeting of something that says nothing."""
    security = _distributed.Security().get_connection_args("client")
    try:
        async with _distributed.rpc(address, connection_args=security) as server:
            identity = await asyncio.wait_for(server.identity(), _CONNECT_SECONDS)
    except TimeoutError:
        raise OSError(f"what listens there is silent for {_CONNECT_SECONDS} s") from None
    except MemoryError:  # its first bytes were taken for the length of a message
        raise OSError("what listens there is not Dask") from None
    except Exception:  # the client may know better: it can also load credentials from a plugin
        return
    if "workers" not in identity:
        raise OSError(f"it is a {identity['type']} that listens there")


def _require_same_version(client: Any) -> None:
    """Tasks name our functions, which the scheduler and the workers both import."""
    version = importlib.metadata.version
    found = client.run(version, "daphpy", on_error="return")
    try:
        found["the scheduler"] = client.run_on_scheduler(version, "daphpy")
    except ImportError as error:
        found["the scheduler"] = error
    for where, theirs in found.items():
        if theirs != version("daphpy"):
            has = theirs if isinstance(theirs, str) else "none"
            message = f"the cluster needs daphpy {version('daphpy')}, but {where} has {has}"
            raise KernelError("cluster", message)
