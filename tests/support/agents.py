"""Skills without a graph, and a worker that has a scripted model."""

import pytest

from stepwell.graphs.agent.tools import toolbox
from tests.support.deployment import Cluster, tenant_of
from tests.support.model_server import ModelServer
from tests.support.skill_folders import document, write

INSTRUCTIONS = "Follow the house rules."
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


def write_agent(root, manifest="", files=None, name="agent", **front):
    own = {"SKILL.md": document(name, body=INSTRUCTIONS, **front), "skill.toml": manifest}
    return write(root / name, own | (files or {}))


def answer_of(run):
    assert run.status == "succeeded", run.error
    return run.output["messages"][-1]["content"]


@pytest.fixture(scope="session")
def chat_cluster(redis_server, memory_url, tmp_path_factory):
    with ModelServer() as server:
        services = {"redis_url": redis_server.url, "memory_url": memory_url}
        services["blob_url"] = str(tmp_path_factory.mktemp("blobs"))
        cluster = Cluster(tmp_path_factory.mktemp("chat"), **services, **server.settings)
        cluster.model = server
        cluster.worker()
        yield cluster
        cluster.close()


@pytest.fixture
async def chat_stack(chat_cluster):
    """Like `stack`, with the scripted server as its `model`. Its library starts with no skills."""
    async with tenant_of(chat_cluster) as stack:
        stack.model = chat_cluster.model
        stack.model.script()
        yield stack
        for skill in await stack.app.skills.list():
            if skill.name != "assistant":
                await stack.app.skills.retire(skill.name)


def keep_one_idle_connection():
    """To MCP servers. For a worker's `prepare`."""
    toolbox.IDLE_CONNECTIONS = 1
