import asyncio
import os
import signal
import subprocess
import sys

import pytest

from tests.support.server import serving, start_server


async def test_key_from_the_command_line_opens_the_server_until_it_is_revoked(served):
    stack = served.stack
    made = (await stack.cli("keys", "create", "--user", "u1", "--group", "ops", "--json")).json
    assert (made["tenant"], made["role"], made["groups"]) == (stack.tenant, "user", ["ops"])
    http = await served.client({"x-api-key": made["key"]})
    assert (await http.get("/info")).status_code == 200

    listing = await stack.cli("keys", "list")
    stored = await stack.backend.database.execute(
        "HGETALL", stack.backend.fleet.keys.key("api_keys")
    )
    assert made["id"] in listing.stdout
    assert made["key"] not in listing.stdout + str(stored) + served.server.stderr

    assert (await stack.cli("keys", "revoke", made["id"])).code == 0
    refused = await http.get("/info")
    assert refused.status_code == 401
    assert made["key"] not in refused.text


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["create"], "--role admin"),
        (["create", "--role", "root"], "admin, service, user"),
        (["create", "--role", "user"], "Pass --user"),
        (["create", "--role", "admin", "--user", "u1"], "Leave out --user"),
        (["revoke", "swk_mistyped"], "keys list"),
    ],
)
async def test_mistaken_command_names_the_remedy(stack, arguments, remedy):
    command = await stack.cli("keys", *arguments)
    assert command.code != 0
    assert remedy in command.stderr
    assert "swk_" not in command.stderr


async def test_revoking_a_key_ends_its_open_request_and_no_other(served):
    stack = served.stack
    skill = await stack.publish("async def slow(state):\n    mark('in')\n    await gate()")
    keys = [await served.key(), await served.key()]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": skill}}
    clients = [await served.client({"x-api-key": key}) for key in keys]
    revoked, kept = (asyncio.create_task(http.post("/mcp", json=call)) for http in clients)
    await stack.marked("in", times=2)

    await stack.cli("keys", "revoke", keys[0])
    assert (await revoked).status_code == 401
    stack.open()
    assert (await kept).json()["result"]["structuredContent"]["status"] == "succeeded"


async def test_without_keys_only_this_machines_programs_are_answered(own_stack):
    stack = await own_stack(cors_origins="http://localhost:3000")
    public = await stack.cli("serve", "--host", "0.0.0.0", "--port", 0)
    assert public.code == 1
    assert "stepwell keys create" in public.stderr

    async with serving(stack, start_server(stack.cluster)) as served:
        http = await served.client()

        async def status(**headers):
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return (await http.get("/v1/questions", headers=named)).status_code

        assert await status() == await status(x_api_key="some other service's") == 200
        assert await status(origin=served.url) == await status(host="localhost:1") == 200
        assert await status(origin="http://localhost:3000") == 200
        for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "["):
            assert await status(host=host) == 403
        for origin in ("https://example.com", "null", "http://localhost:3001"):
            assert await status(origin=origin) == 403
        assert await status(x_forwarded_for="192.0.2.1") == 403

        await stack.cli("keys", "revoke", await served.key())
        assert await status() == 401

        served.server.send(signal.SIGTERM)
        assert (await asyncio.to_thread(served.server.wait)).code == 0


AS_NOBODY = """
import http.client, os, sys
connection = http.client.HTTPConnection(sys.argv[1])
"a".encode("idna")  # Imported now, while its files can be read.
os.setuid(65534)
connection.request("GET", sys.argv[2])
print(connection.getresponse().status)
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="It changes accounts.")
async def test_without_keys_another_account_on_the_machine_is_refused(own_stack):
    server = start_server((await own_stack()).cluster)
    for path in ("/v1/questions", "/console"):
        command = [sys.executable, "-c", AS_NOBODY, server.url.removeprefix("http://"), path]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "403\n"
