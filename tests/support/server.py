"""A real `stepwell serve`, and clients of it that hold keys."""

import os
import re
import time
from contextlib import AsyncExitStack, asynccontextmanager
from unittest.mock import patch
from urllib.parse import quote

import httpx
import pytest
from langgraph_sdk import get_client

from stepwell.client.internal.keys import ApiKeys
from tests.support.commands import Command
from tests.support.deployment import PATIENCE


def start_server(cluster, *arguments, prepare=None, **settings):
    """The command, with its `url`. It ends with the cluster."""
    environment = cluster.environment(**settings)
    options = arguments or ("--port", 0)
    command = Command(
        "serve", *options, cwd=cluster.folder, environment=environment, prepare=prepare
    )
    cluster.servers.append(command)
    deadline = time.monotonic() + PATIENCE
    while not (found := re.search(r'"url": "(http[^"]+)"', command.stderr)):
        assert command.code is None and time.monotonic() < deadline, command.stderr
        time.sleep(0.02)
    command.url = found[1]
    return command


class Served:
    """A stack's tenant, reached over HTTP. Without a role, a key is the user's or else an admin's.

    `acting_for` is the user whom a service or an admin names in the header.
    """

    def __init__(self, stack, server, cleanup):
        self.stack, self.server, self.url, self._cleanup = stack, server, server.url, cleanup

    async def key(self, role=None, *, user=None, groups=None, tenant=None):
        role = role or ("user" if user else "admin")
        keys = ApiKeys(self.stack.backend)
        _, secret = await keys.create(tenant or self.stack.tenant, role, user=user, groups=groups)
        return secret

    async def sdk(self, role=None, *, acting_for=None, **holder):
        key = await self.key(role, **holder)
        # Certificates in a folder are read only when needed, and a file of them for each client.
        with patch.dict(os.environ, SSL_CERT_FILE="", SSL_CERT_DIR=str(self.stack.folder)):
            client = get_client(url=self.url, api_key=key, headers=_naming(acting_for))
        return await self._cleanup.enter_async_context(client)

    async def http(self, role=None, *, acting_for=None, **holder):
        key = await self.key(role, **holder)
        return await self.client({"x-api-key": key} | _naming(acting_for))

    async def client(self, headers=None):
        # Making a TLS context takes longer than most tests, and none is needed.
        client = httpx.AsyncClient(
            base_url=self.url, headers=headers, timeout=PATIENCE, verify=False, trust_env=False
        )
        return await self._cleanup.enter_async_context(client)


def _naming(user):
    return {} if user is None else {"x-stepwell-user": quote(user)}


@asynccontextmanager
async def serving(stack, server):
    async with AsyncExitStack() as cleanup:
        yield Served(stack, server, cleanup)


@pytest.fixture(scope="session")
def shared_server(shared_cluster):
    return start_server(shared_cluster)


@pytest.fixture
async def served(stack, shared_server):
    """A tenant of its own, on a server and a worker that all tests share."""
    async with serving(stack, shared_server) as served:
        await served.key(tenant="nobody")  # So that the server needs keys whichever test is first.
        yield served
