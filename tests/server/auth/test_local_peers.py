import socket

import pytest

from stepwell.server.auth.local_peers import LocalPeers


@pytest.mark.parametrize(
    ("listening", "called"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
async def test_connection_is_our_own_until_its_socket_has_no_owner(listening, called):
    family = socket.AF_INET6 if ":" in listening else socket.AF_INET
    try:
        server = socket.create_server((listening, 0), family=family)
        client = socket.create_connection((called, server.getsockname()[1]))
    except OSError:
        pytest.skip("This machine has no IPv6.")
    with server, client, server.accept()[0] as accepted:
        scope = {"client": accepted.getpeername()[:2], "server": accepted.getsockname()[:2]}
        assert await LocalPeers().is_own(scope)
        client.close()
        assert not await LocalPeers().is_own(scope)
