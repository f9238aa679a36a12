"""A skill's `network`. Every server is the test's own, and no name reaches a real resolver."""

import ipaddress
import socket
import ssl

import pytest
import trustme

from stepwell.core.errors import SkillError
from stepwell.sandbox.grants import Grants
from stepwell.skills.reading.manifest import parse_manifest
from tests.support.programs import require_program

CLIENTS = """
import httpx, requests, ssl, sys, urllib.request
url, context = sys.argv[1], ssl.create_default_context(cafile="ca.pem")
print(urllib.request.urlopen(url, context=context).read().decode())
print(requests.get(url, verify="ca.pem").text)
print(httpx.post(url, verify=context, content=b"x" * 3_000_000).content == b"x" * 3_000_000)
"""


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Every name leads to loopback."""
    names, resolve = [], socket.getaddrinfo

    def to_loopback(host, *others, **options):
        names.append(host)
        return resolve("127.0.0.1", *others, **options)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    require_program("curl")
    return names


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_usual_clients_reach_a_granted_host(shell, serve, scheme):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api.example.test").configure_cert(context)
    authority.cert_pem.write_to_path(shell.workspace / "ca.pem")
    server = serve(context if scheme == "https" else None)
    url = f"{scheme}://api.example.test:{server.port}/a?b=c"
    ending = await shell(
        f"curl -sS --cacert ca.pem '{url}' && echo && python - '{url}'",
        stdin=CLIENTS.encode(),
        network=[f"*.example.test:{server.port}", f"localhost:{server.port}"],
    )
    assert (ending.output, ending.errors) == ("served\n" * 3 + "True\n", "")
    assert [path for path, _ in server.requests] == ["/a?b=c"] * 4


async def test_pip_asks_a_granted_index(shell, serve):
    server = serve()
    name = f"localhost:{server.port}"
    options = f"--isolated --disable-pip-version-check --index-url http://{name}/simple"
    await shell(f"python -m pip download {options} tea", network=[name])
    assert [path for path, _ in server.requests] == ["/simple/tea/"]


async def test_grant_opens_one_port_and_only_through_the_proxy(shell, is_isolated, serve):
    granted, other = serve(), serve()
    ending = await shell(
        f"curl -s http://127.0.0.1:{granted.port}/proxied; curl -s http://127.0.0.1:{other.port};"
        f"curl -s --proxytunnel http://127.0.0.1:{other.port};"
        f"curl -s --noproxy '*' http://127.0.0.1:{granted.port}/direct",
        network=[f"127.0.0.1:{granted.port}"],
    )
    reached = ([path for path, _ in granted.requests], len(other.requests), ending.notes)
    refusal = f"127.0.0.1:{other.port} is not in the skill's 'network'."
    assert reached == (
        (["/proxied"], 0, [refusal]) if is_isolated else (["/proxied", "/direct"], 2, [])
    )


async def test_name_that_is_not_granted_is_not_even_looked_up(shell, looked_up):
    ending = await shell("curl -s http://secret.other.test", network=["example.test"])
    assert "secret.other.test:80 is not in the skill's 'network'" in ending.output
    assert looked_up == []


async def test_granted_name_that_leads_to_a_private_address_is_refused(shell, serve):
    server = serve()
    name = f"example.test:{server.port}"
    ending = await shell(f"curl -s http://{name}", network=[name])
    assert "resolves to a private address" in ending.notes[0]
    assert server.requests == []


async def test_request_names_the_host_that_was_checked(shell, serve):
    server = serve()
    name = f"localhost:{server.port}"
    await shell(f"curl -s -H 'Host: other.test' http://{name}", network=[name])
    [(_, headers)] = server.requests
    assert (headers.get_all("Host"), headers["Proxy-Connection"]) == ([name], None)


async def test_proxy_answers_nonsense_and_goes_on(shell, serve):
    name = f"localhost:{serve().port}"
    line = r"exec 7<>/dev/tcp/127.0.0.1/3128; printf 'hello\r\n\r\n' >&7; head -c 12 <&7"
    ending = await shell(f"{line}; curl -s http://{name}", network=[name])
    assert ending.output == "HTTP/1.1 400served"


def test_which_hosts_and_ports_a_grant_covers():
    grants = Grants(["API.example.com", "*.example.org", "db:5432", "[::1]:80"])
    allowed = [("api.example.com", 443), ("api.example.com", 80), ("a.b.example.org", 443)]
    allowed += [("db", 5432), ("::1", 80)]
    refused = [("api.example.com", 22), ("x.api.example.com", 443), ("example.org", 443)]
    refused += [("badexample.org", 443), ("example.org.test", 443), ("db", 443)]
    assert [each for each in allowed + refused if grants.allow_host(*each)] == allowed


def test_private_address_needs_a_grant_of_its_own():
    grants = Grants(["example.com", "10.0.0.7", "localhost:8080"])
    allowed = [("93.184.216.34", 443), ("10.0.0.7", 443), ("127.0.0.1", 8080), ("::1", 8080)]
    refused = [("10.0.0.8", 443), ("10.0.0.7", 22), ("127.0.0.1", 443), ("169.254.1.1", 80)]
    refused += [("::ffff:10.0.0.8", 443), ("0.0.0.0", 8080), ("fe80::1", 443)]
    assert [
        (address, port)
        for address, port in allowed + refused
        if grants.allow_address(ipaddress.ip_address(address), port)
    ] == allowed


@pytest.mark.parametrize(
    "entry",
    [
        "*",
        "",
        "https://a.com",
        "a.com/b",
        "a.*.com",
        "*.0.0.1",
        "a:0",
        "a:99999",
        "é.com",
        "0x7f.1",
    ],
)
def test_manifest_refuses_what_is_no_host(entry):
    with pytest.raises(SkillError, match="in 'network' is no host"):
        parse_manifest(f'network = ["{entry}"]'.encode())
