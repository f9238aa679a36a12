import errno
import os
import socket
import sys
from contextlib import ExitStack

import pytest

from stepwell.server.auth import local_peers
from stepwell.server.auth.local_peers import LocalPeers
from stepwell.server.auth.sock_diag import owner_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says who connects.")

ADDRESSES = [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]


@pytest.fixture(params=ADDRESSES, ids=" from ".join)
def connection(request):
    """The client's socket, and the scope of its request."""
    listening, called = request.param
    family = socket.AF_INET6 if ":" in listening else socket.AF_INET
    with ExitStack() as stack:
        try:
            server = stack.enter_context(socket.create_server((listening, 0), family=family))
            client = socket.create_connection((called, server.getsockname()[1]))
        except OSError:
            pytest.skip("This machine has no IPv6.")
        stack.enter_context(client)
        accepted = stack.enter_context(server.accept()[0])
        yield client, {"client": accepted.getpeername()[:2], "server": accepted.getsockname()[:2]}


@pytest.fixture(params=["with sock_diag", "without sock_diag"])
def kernel(request, monkeypatch):
    class NoNetlink(socket.socket):
        def __init__(self, family=-1, *args, **options):
            if family == socket.AF_NETLINK:
                raise OSError(errno.EAFNOSUPPORT, os.strerror(errno.EAFNOSUPPORT))
            super().__init__(family, *args, **options)

    if request.param == "without sock_diag":
        monkeypatch.setattr(socket, "socket", NoNetlink)


async def test_connection_is_our_own_until_its_socket_has_no_owner(connection, kernel):
    client, scope = connection
    assert await LocalPeers().is_own(scope)
    client.close()
    assert not await LocalPeers().is_own(scope)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a socket away.")
async def test_connection_of_another_account_is_not_our_own(connection, kernel):
    client, scope = connection
    os.fchown(client.fileno(), 12345, -1)
    assert not await LocalPeers().is_own(scope)


async def test_listener_of_ours_is_not_taken_for_a_connection_that_is_gone(kernel):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(("127.0.0.1", 0)) as on_clients_port,
    ):
        scope = {"client": on_clients_port.getsockname(), "server": server.getsockname()}
        assert not await LocalPeers().is_own(scope)


async def test_kernel_that_finds_the_socket_is_not_asked_for_its_tables(connection, monkeypatch):
    client, scope = connection
    monkeypatch.delattr(local_peers, "_is_own_by_tables")
    assert owner_of(*scope.values()) == (os.geteuid(), os.fstat(client.fileno()).st_ino)
    assert await LocalPeers().is_own(scope)
