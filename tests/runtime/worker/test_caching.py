"""Steps with a `CachePolicy`. Each graph is compiled with LangGraph's own, shared cache."""

import asyncio
import json
import signal
from textwrap import dedent

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import skill_source, tenant_of, write_skill
from tests.support.skill_folders import write

GRANTS = 'memory = "write"\nknowledge = ["docs"]'
IMPORTS = """
import uuid
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_store
from langgraph.types import CachePolicy
def alone(step, policy=None, **options):
    builder = StateGraph(State).add_node("step", step, cache_policy=policy)
    return builder.add_edge(START, "step").compile(cache=InMemoryCache(), **options)
async def recalled(state):
    return {"result": [uuid.uuid4().hex, *(memory.text for memory in await recall("secret"))]}
def recalled_sync(state):
    return blocking(recalled(state))
@task(cache_policy=CachePolicy())
async def cached_task(given):
    return await recalled({})
async def calls_task(state):
    return await cached_task(state.get("given"))
"""
FORMS = {
    "node": "alone(recalled, CachePolicy())",
    "node without a cache": 'StateGraph(State).add_node("a", recalled, cache_policy=CachePolicy())'
    '.add_edge(START, "a")',
    "subgraph": "alone(alone(recalled), CachePolicy())",
    "node of a subgraph": "alone(alone(recalled, CachePolicy()))",
    "node of an unsaved subgraph": "alone(alone(recalled, CachePolicy(), checkpointer=False))",
    "node of an invoked subgraph": "alone(lambda state, inner=alone(recalled_sync, CachePolicy()): "
    "inner.invoke(state))",
    "task": "alone(calls_task)",
}


def source(graph, code=""):
    return f"{IMPORTS}{dedent(code)}\ngraph = {graph}\n"


async def result(stack, skill, given=1, user="ada", **options):
    run = await stack.wait(await stack.runs.submit(skill, {"given": given}, user=user, **options))
    assert run.status == "succeeded", run.error
    return run.output["result"]


async def cached_keys(stack):
    return [key for key in await stack.keys() if "cache" in key]


@pytest.mark.parametrize("form", FORMS)
async def test_cached_value_crosses_no_tenant_user_or_group_and_outlives_no_erase(stack, form):
    skill = await stack.publish(source(FORMS[form]), GRANTS)
    await stack.app.memory.remember("Her secret is heliotrope", user="ada")

    first = await result(stack, skill)
    assert first[1:] == ["Her secret is heliotrope"] and await result(stack, skill) == first

    assert (await result(stack, skill, user="bob"))[1:] == []
    assert await result(stack, skill, groups=["staff"]) != first
    async with tenant_of(stack.cluster) as other:
        assert (await result(other, skill))[1:] == []
    for user in ("ada", "bob"):
        await stack.app.erase(user=user)
    assert await cached_keys(stack) == []
    assert (await result(stack, skill))[1:] == []


async def test_result_without_lookups_is_for_one_user_input_context_and_version(stack):
    graph = "alone(lambda state: {'result': uuid.uuid4().hex}, CachePolicy())"
    skill = await stack.publish(source(graph))
    differences = [
        {},
        {"user": "bob"},
        {"user": None},
        {"groups": ["staff"]},
        {"given": 2},
        {"context": {"shop": "a"}},
        {"config": {"configurable": {"shop": "a"}}},
    ]
    results = [await result(stack, skill, **each) for each in differences]
    assert results == [await result(stack, skill, **each) for each in differences]
    await stack.publish(source(graph, "# Another version."), name=skill)
    assert len({*results, await result(stack, skill)}) == len(differences) + 1


async def test_cached_step_runs_again_once_a_lookup_finds_something_else(stack):
    code = """
        async def looks(state):
            store = get_store()
            found = [*await recall("secret"), *await retrieve("docs", "secret")]
            items = [await store.aget(("a",), "k"), *await store.asearch(("b",))]
            spaces = await store.alist_namespaces(prefix=("c",))
            texts = [each.text for each in found] + [each.value for each in items if each]
            return {"result": [uuid.uuid4().hex, *texts, *spaces]}
        async def puts(state):
            await get_store().aput((state["given"],), "k", {"in": state["given"]})
    """
    skill = await stack.publish(source("alone(alone(looks), CachePolicy())", code), GRANTS)
    puts = await stack.publish(source("alone(puts)", code), GRANTS)
    memory, knowledge, documents = stack.app.memory, stack.app.knowledge, []
    documents.append({"id": "d", "text": "The secret is mauve."})
    kept = await memory.remember("Her secret is heliotrope", user="ada")
    await knowledge.ingest(documents, "docs")

    async def found():
        first = await result(stack, skill)
        assert await result(stack, skill) == first
        return first[1:]

    assert await found() == ["Her secret is heliotrope", "The secret is mauve."]
    await memory.forget(kept.id, user="ada")
    assert await found() == ["The secret is mauve."]
    await knowledge.ingest(documents, "docs", readers=["staff"])
    assert await found() == []
    for count, space in enumerate("abc", 1):
        await stack.wait(await stack.runs.submit(puts, {"given": space}, user="ada"))
        assert len(await found()) == count


@pytest.mark.parametrize("lookup", ['retrieve("docs", "tea")', "recall('tea', k=-1)"])
async def test_step_that_went_on_after_a_lookup_failed_is_not_cached(stack, lookup):
    code = f"""
        async def looks(state):
            try: await {lookup}
            except Exception: return {{"result": uuid.uuid4().hex}}
    """
    skill = await stack.publish(source("alone(alone(looks), CachePolicy())", code), GRANTS)
    assert await result(stack, skill) != await result(stack, skill)


@pytest.mark.parametrize("asks", ["ask('Sure?')", "interrupt('Sure?')"])
@pytest.mark.parametrize(
    "graph",
    [
        "alone(asks, CachePolicy())",
        "alone(alone(asks), CachePolicy())",
        "alone(alone(asks, CachePolicy(), checkpointer=False))",
    ],
)
async def test_answer_is_never_served_from_the_cache(stack, graph, asks):
    skill = await stack.publish(source(graph, f"def asks(state): return {{'result': {asks}}}"))
    for answer in ("yes", "no"):
        run = await stack.wait(await stack.runs.submit(skill, user="ada"))
        assert (await stack.answer(run, answer)).output["result"] == answer


async def test_cached_step_skips_its_effect_and_shows_as_cached_until_its_ttl(stack, served):
    code = """
        @effect
        def search():
            mark("searched")
        def searches(state):
            return {"result": search()}
    """
    skill = await stack.publish(source("alone(searches, CachePolicy(ttl=600))", code))
    sdk = await served.sdk(user="ada")

    async def update():
        parts = sdk.runs.stream(None, skill, input={}, stream_mode="updates")
        return [part.data async for part in parts if part.event == "updates"]

    assert await update() == [{"step": {"result": None}}]
    assert await update() == [{"step": {"result": None}, "__metadata__": {"cached": True}}]
    traces = [await stack.runs.trace(run.id) for run in await stack.runs.list()]
    assert [trace.steps[0].cached for trace in traces] == [True, False]
    assert stack.marks == ["searched"]
    [key] = [key for key in await cached_keys(stack) if key.startswith("cache:")]
    left = await stack.backend.database.execute("TTL", stack.app._tenant.keys.base + key)
    assert 500 < left <= 600


async def test_frozen_worker_caches_nothing_once_its_user_is_erased(own_stack, memory_url):
    stack = await own_stack(memory_url=memory_url, encryption_key="k" * 32, lease_seconds=1)
    worker = stack.worker()
    code = """
        def slow(state):
            if state["given"] == "held": blocking_gate()
            return {"result": "heliotrope"}
    """
    skill = await stack.publish(source("alone(slow, CachePolicy())", code))
    await result(stack, skill, user="bob")
    [key] = [key for key in await cached_keys(stack) if key.startswith("cache:")]
    stored = await stack.backend.database.execute("GET", stack.app._tenant.keys.base + key)
    assert b"heliotrope" not in stored
    before = await cached_keys(stack)

    await stack.runs.submit(skill, {"given": "held"}, user="ada")
    await stack.marked("gate")
    worker.send(signal.SIGSTOP)
    await stack.app.erase(user="ada")
    stack.open()
    worker.send(signal.SIGCONT)

    await result(stack, skill, user="bob")
    assert await cached_keys(stack) == before


async def test_result_of_a_projects_code_does_not_outlive_its_worker(own_stack):
    stack = await own_stack()
    graph = source("alone(lambda state: {'result': uuid.uuid4().hex}, CachePolicy())")
    project = {"graphs": {"cached": "./agent.py:graph"}, "dependencies": ["."]}
    files = {"agent.py": skill_source(graph), "langgraph.json": json.dumps(project)}
    assert (await stack.cli("skills", "publish", write(stack.folder / "app", files))).code == 0
    worker = stack.worker()
    first = await result(stack, "cached")
    assert await result(stack, "cached") == first
    worker.send(signal.SIGTERM)
    await asyncio.to_thread(worker.wait)
    stack.worker()
    assert await result(stack, "cached") != first


def test_run_skill_caches_within_a_run_and_never_between_two(tmp_path):
    code = """
        async def twice(state):
            return {"result": [(await cached_task(1))["result"] for _ in range(2)]}
    """
    skill = write_skill(tmp_path / "twice", source("alone(twice)", code), GRANTS)
    (first, again), (other, _) = (run_skill(skill).output["result"] for _ in range(2))
    assert first == again != other
