"""A Dask preload that closes the HTTP port of a scheduler or a worker.

Dask has no setting against that port. It asks for no credentials, and serves a site map even when
it has no routes. A preload also runs in each worker that replaces a lost one.
"""

from typing import Any


def dask_setup(server: Any) -> None:
    server.http_server.stop()
