"""The surface of Stepwell as it is now. What is served is read from real processes."""

import httpx

import stepwell
import stepwell.testing
from stepwell.cli.main import app as cli
from stepwell.config.settings import Settings, variable_name
from stepwell.skills.reading.manifest import Manifest
from tests.releases.surface.commands import cli_surface
from tests.releases.surface.listing import new_surface
from tests.releases.surface.python import blocking_surface, python_surface
from tests.releases.surface.schemas import http_surface, schema_surface
from tests.support.brokers import RedisTopic, consume
from tests.support.deployment import PATIENCE, Cluster, tenant_of, until
from tests.support.monitoring import Page, get, probed_worker, probes_of
from tests.support.server import start_server

# Labels show only on samples, so something has to happen. The chat model is scripted.
_COUNTED = """
from langchain_core.language_models import FakeListChatModel

async def chat(state):
    return {"result": (await FakeListChatModel(responses=["Hello"]).ainvoke("Hello")).content}
"""


async def current_surface(folder, redis_url, memory_url):
    cluster = Cluster(folder, redis_url=redis_url, memory_url=memory_url)
    try:
        async with tenant_of(cluster, "default") as stack:
            return {**_declared(stack), **await _served(stack, memory_url)}
    finally:
        cluster.close()


def _declared(stack):
    with stepwell.connect_sync(**stack.cluster.settings) as blocking:
        surface = python_surface([stepwell, stepwell.testing], [stack.app, blocking])
        surface |= blocking_surface(("python", "connect_sync()"), blocking, stack.app)
    surface |= cli_surface(cli)
    surface |= schema_surface(("skill.toml",), Manifest.model_json_schema())
    surface |= schema_surface(("setting",), Settings.model_json_schema())
    for name in Settings.model_fields:
        surface["setting", name].add(variable_name(name))
    return surface


async def _served(stack, memory_url):
    server, worker = start_server(stack.cluster), await probed_worker(stack)
    async with httpx.AsyncClient(timeout=PATIENCE, verify=False, trust_env=False) as http:
        surface = http_surface((await http.get(f"{server.url}/openapi.json")).json())
        surface |= await _fixed_tools(http, server.url)
        run = await stack.run(_COUNTED)
        assert run.status == "succeeded", run.error
        urls = {"server": server.url, "worker": worker.url, "memory": memory_url}
        urls["consumer"] = await _consumer(stack)
        for process, url in urls.items():
            for path in ("/livez", "/readyz", "/metrics"):
                if (await http.get(url + path)).is_success:
                    surface["probe", process, path] = {"route"}
            surface |= _metrics(process, Page(await http.get(f"{url}/metrics")))
    return surface


async def _consumer(stack):
    """The URL of its probes, once it has counted a message."""
    async with RedisTopic(stack.backend.settings.redis_url).opened() as topic:
        await topic.send({"order": 1})
        command = consume(stack, topic, "--signal", "paid", "--key-from", "order", "--port", 0)
        url = await probes_of(command)

    async def has_counted():
        return Page(await get(f"{url}/metrics"))("consumer_messages_total")

    await until(has_counted, "the consumer to count its message")
    return url


async def _fixed_tools(http, url):
    """Those that are there before any skill is."""
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accepted = {"accept": "application/json, text/event-stream"}
    reply = await http.post(f"{url}/mcp", json=request, headers=accepted)
    surface = new_surface()
    for tool in reply.raise_for_status().json()["result"]["tools"]:
        surface |= schema_surface(("mcp", tool["name"]), tool["inputSchema"])
    return surface


def _metrics(process, page):
    """A process may also list, with no samples, the metrics of code that it merely imports."""
    surface = new_surface()
    for family in page.families:
        if family.name.startswith("stepwell_") and family.samples:
            name = f"{family.name}_total" if family.type == "counter" else family.name
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            surface["metric", process, name] = {family.type, *(f"label {x}" for x in labels)}
    return surface
