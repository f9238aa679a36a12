import asyncio
import uuid

import pytest
from langgraph.pregel.remote import RemoteGraph

from tests.support.sdk_skills import ran, refused, skill


@pytest.fixture
async def echo(served):
    return await skill(served, "echo")


async def test_a_skill_is_an_assistant_whose_id_outlasts_its_versions(served):
    sdk = await served.sdk(user="ann")
    name = await served.stack.publish("def work(state): pass")
    [default] = await sdk.assistants.search(graph_id=name)
    await served.stack.publish("def changed(state): pass", name=name)

    found = await sdk.assistants.get(default["assistant_id"])
    assert (found["graph_id"], found["metadata"]) == (name, {"created_by": "system"})
    assert (await sdk.assistants.get(name))["assistant_id"] == default["assistant_id"]
    assert [each["version"] for each in await sdk.assistants.get_versions(name)] == [1]
    await refused(409, "default assistant", sdk.assistants.update(name, name="Mine"))
    await refused(409, "default assistant", sdk.assistants.delete(name))
    await refused(409, "taken", sdk.assistants.create(name, assistant_id=default["assistant_id"]))


async def test_a_run_gets_its_assistants_config_and_context_under_its_own(served, echo):
    sdk = await served.sdk(user="ann")
    made = await sdk.assistants.create(
        echo, {"configurable": {"model": "small"}}, context={"tone": "dry", "length": 1}
    )
    thread = (await sdk.threads.create())["thread_id"]

    output = await sdk.runs.wait(thread, made["assistant_id"], input={}, context={"length": 2})

    assert output["result"] == {"context": {"tone": "dry", "length": 2}, "model": "small"}
    stamps = {"graph_id": echo, "assistant_id": made["assistant_id"]}
    assert [each["metadata"] for each in await sdk.threads.search(metadata=stamps)] == [stamps]


async def test_each_update_is_a_version_that_can_be_made_current_again(served, echo):
    assistants = (await served.sdk(user="ann")).assistants
    made = await assistants.create(echo, context={"tone": "dry"}, metadata={"a": 1}, name="One")
    name = made["assistant_id"]

    second = await assistants.update(name, context={"length": 2}, metadata={"b": 2})
    assert (second["version"], second["name"], second["context"]) == (2, "One", {"length": 2})
    assert second["metadata"] == {"a": 1, "b": 2}
    assert (await assistants.set_latest(name, 1))["context"] == {"tone": "dry"}
    assert (await assistants.update(name, name="Three"))["version"] == 3

    async def versions(**options):
        return [each["version"] for each in await assistants.get_versions(name, **options)]

    assert await versions() == [3, 2, 1]
    assert await versions(limit=1, offset=1) == await versions(metadata={"b": 2}) == [2]
    await refused(404, "Give 1 to 3", assistants.set_latest(name, 4))


async def test_updates_at_once_lose_nothing(served, echo):
    assistants = (await served.sdk(user="ann")).assistants
    name = (await assistants.create(echo))["assistant_id"]
    await asyncio.gather(*(assistants.update(name, metadata={key: 1}) for key in "abcde"))
    found = await assistants.get(name)
    assert (found["version"], sorted(found["metadata"])) == (6, list("abcde"))


async def test_search_and_count_filter_sort_and_page(served, echo):
    assistants = (await served.sdk(user="ann")).assistants
    for name in ("Bravo", "Alpha", "Charlie"):
        await assistants.create(echo, name=name, metadata={"team": {"size": 3, "name": name}})
    query = {"metadata": {"team": {"size": 3}}, "sort_by": "name", "sort_order": "asc"}

    first = await assistants.search(**query, limit=2, select=["name"], response_format="object")
    assert first == {"assistants": [{"name": "Alpha"}, {"name": "Bravo"}], "next": "2"}
    last = await assistants.search(**query, offset=2, response_format="object")
    assert ([each["name"] for each in last["assistants"]], last["next"]) == (["Charlie"], None)
    assert await assistants.count(graph_id=echo) == 4
    assert await assistants.count(name="RAV", graph_id=echo) == 1


async def test_a_users_assistant_is_theirs_alone(served, echo):
    ann, bob = await served.sdk(user="ann"), await served.sdk(user="bob")
    name = (await ann.assistants.create(echo, name="Private"))["assistant_id"]
    stranger = await served.sdk(user="ann", tenant="another")

    for other in (bob, stranger):
        await refused(404, "no assistant", other.assistants.get(name))
        await refused(404, "no assistant", other.assistants.delete(name))
        await refused(404, "no assistant", other.crons.create(name, schedule="0 0 1 1 *"))
        assert await other.assistants.count(name="Private") == 0
    again = {"assistant_id": name, "if_exists": "do_nothing"}
    await refused(409, "taken", bob.assistants.create(echo, **again))
    assert (await ann.assistants.create(echo, **again))["name"] == "Private"
    assert await (await served.sdk("admin")).assistants.count(name="Private") == 1


async def test_an_admins_assistant_is_shared_for_use_only(served, echo):
    admin, ann = await served.sdk("admin"), await served.sdk(user="ann")
    name = (await admin.assistants.create(echo, context={"tone": "dry"}))["assistant_id"]

    assert (await ann.assistants.get(name))["context"] == {}
    assert (await ann.assistants.get_versions(name))[0]["context"] == {}
    assert (await ann.runs.wait(None, name, input={}))["result"]["context"] == {"tone": "dry"}
    await refused(403, "shared", ann.assistants.update(name, name="Mine"))
    await refused(403, "shared", ann.assistants.delete(name))


@pytest.mark.parametrize(
    ("status", "words", "options"),
    [
        (422, "runtime owns", {"config": {"configurable": {"thread_id": "bobs"}}}),
        (422, "runtime owns", {"config": {"configurable": {"checkpoint_id": "1"}}}),
        (422, "'callbacks'", {"config": {"callbacks": []}}),
        (422, "assistant_id", {"assistant_id": "sdk-echo"}),
        (422, "limit is 100", {"metadata": dict.fromkeys(map(str, range(101)))}),
        (404, "no skill 'sdk-ech'", {"graph_id": "sdk-ech"}),
    ],
    ids=["thread", "checkpoint", "unknown key", "id", "metadata", "skill"],
)
async def test_a_bad_assistant_is_refused_and_not_stored(served, echo, status, words, options):
    sdk = await served.sdk(user="ann")
    await refused(status, words, sdk.assistants.create(**{"graph_id": echo} | options))
    assert await served.stack.keys() == []


async def test_deleting_an_assistant_takes_its_crons_and_if_asked_its_threads(served, echo):
    sdk = await served.sdk(user="ann")
    name = (await sdk.assistants.create(echo))["assistant_id"]
    await sdk.crons.create(name, schedule="0 0 1 1 *")
    await sdk.runs.wait(str(uuid.uuid4()), name, input={}, if_not_exists="create")
    other = await ran(served, "echo", user="ann")

    await sdk.assistants.delete(name, delete_threads=True)

    await refused(404, "no assistant", sdk.assistants.get(name))
    assert await sdk.crons.count() == 0
    assert [thread["thread_id"] for thread in await sdk.threads.search()] == [other.thread]


async def test_graph_and_schemas_describe_the_live_version(served, echo):
    sdk = await served.sdk(user="ann")
    schemas = await sdk.assistants.get_schemas(echo)
    assert schemas["graph_id"] == echo
    for part in ("input", "output", "state"):
        assert list(schemas[f"{part}_schema"]["properties"]) == ["given", "result", "log"]
    assert list(schemas["context_schema"]["properties"]) == ["tone", "length"]
    edges = (await sdk.assistants.get_graph(echo))["edges"]
    assert [tuple(edge.values()) for edge in edges] == [("__start__", "echo"), ("echo", "__end__")]


async def test_subgraphs_are_listed_and_drawn_to_the_depth_asked(served):
    sdk, nested = await served.sdk(user="ann"), await skill(served, "nested")
    subgraphs = sdk.assistants.get_subgraphs
    assert list(await subgraphs(nested)) == ["middle"]
    assert list(await subgraphs(nested, recurse=True)) == ["middle", "middle|inner"]
    assert (await subgraphs(nested, "middle|inner"))["middle|inner"]["state_schema"]["properties"]
    await refused(404, "has: middle", subgraphs(nested, "other"))

    remote = RemoteGraph(nested, client=sdk)
    assert "middle" in (await remote.aget_graph()).nodes
    assert "middle:inner:confirm" in (await remote.aget_graph(xray=True)).nodes
    assert "middle:inner:confirm" not in (await remote.aget_graph(xray=1)).nodes


async def test_the_built_in_agent_and_an_entrypoint_can_be_described(served):
    sdk = await served.sdk(user="ann")
    double = await served.stack.publish("""
        @entrypoint()
        def double(number: int) -> int:
            return 2 * number
        graph = double
    """)
    schemas = await sdk.assistants.get_schemas(double)
    assert (schemas["output_schema"], schemas["state_schema"]) == ({"type": "integer"}, None)
    assert (
        "messages" in (await sdk.assistants.get_schemas("assistant"))["input_schema"]["properties"]
    )
    for name in (double, "assistant"):
        assert (await sdk.assistants.get_graph(name))["nodes"]
