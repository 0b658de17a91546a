"""Only the command that started `--dask local` can use it. Every port tried is the test's own."""

import contextlib
import http.client
import os
import socket
import ssl
from pathlib import Path

import dask.config
import distributed
import psutil
import pytest

from daphne_kernels.distributed.connection import connected


def listening(processes):
    sockets = [each for process in processes for each in process.net_connections()]
    return {each.laddr for each in sockets if each.status == "LISTEN"}


def family():
    return {psutil.Process(), *psutil.Process().children(recursive=True)}


@pytest.fixture(scope="module")
def local():
    """The client, and all that the new processes and this one listen on for its cluster."""
    others = family() - {psutil.Process()}
    before = listening([psutil.Process()])
    with connected("local", 1) as client:
        client.restart()  # so that the worker is one that replaces another
        yield client, listening(family() - others) - before


def test_only_the_scheduler_the_nanny_and_the_worker_listen(local):
    client, ports = local
    ((worker, about),) = client.scheduler_info()["workers"].items()
    addresses = {client.scheduler.address, about["nanny"], worker}
    assert {f"tls://{ip}:{port}" for ip, port in ports} == addresses


def is_greeted(address, context):
    """Dask speaks first to a client that it lets in."""
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # only the server may refuse
    with socket.create_connection(address, 60) as plain:
        try:
            with context.wrap_socket(plain) as secured:
                return bool(secured.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


def test_only_a_client_with_the_key_is_let_in(local):
    client, ports = local
    own, other = (
        security.get_connection_args("client")["ssl_context"]
        for security in (client.security, distributed.Security.temporary())
    )
    contexts = own, other, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for address in ports:
        assert [is_greeted(address, each) for each in contexts] == [True, False, False]
    with pytest.raises(OSError, match="closed"):
        distributed.Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=60)
    assert client.submit(abs, -1).result() == 1


def test_no_port_answers_http(local):
    for address in local[1]:
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
            connection.request("GET", "/sitemap.json")
            with pytest.raises((ConnectionError, http.client.BadStatusLine)):
                connection.getresponse()


def test_the_key_is_in_no_command_line_environment_or_file(local):
    client, _ = local
    secret = client.security.tls_worker_key.splitlines()[5]
    (worker,) = map(psutil.Process, client.run(os.getpid).values())
    folder = Path(dask.config.get("temporary-directory"))
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    inherited = client.run(lambda: (dict(os.environ), dask.config.config))
    assert secret not in str([worker.cmdline(), worker.environ(), inherited, files])
    assert not folder.stat().st_mode & 0o077
