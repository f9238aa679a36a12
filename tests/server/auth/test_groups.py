"""A run lends its groups, and shows what it read with them, to no key that lacks them."""

import signal
from collections import defaultdict
from contextlib import suppress

import httpx
import pytest
from langgraph_sdk.errors import PermissionDeniedError

from tests.support.console import signed_in
from tests.support.routes import client_with_session, routes_of, send
from tests.support.server import serving, start_server

LOOKS_UP = """
    def begin(state): pass
    def look(state):
        if state["given"] == "fail": raise ValueError("not yet")
        return {"result": [ask("What for?", schema=str), *current_run().groups]}
"""


@pytest.mark.parametrize("given", ["ask", "fail"])
async def test_key_without_a_runs_groups_cannot_steer_it(stack, served, given):
    run = await stack.run(LOOKS_UP, input={"given": given}, user="ana", groups=["legal", "ops"])
    sdk = await served.sdk(user="ana", groups=["ops"])
    answer = {"resume": "salaries"} if run.questions else {}

    for options in ({}, {"command": {"update": {"given": "salaries"}, **answer}}):
        with pytest.raises(PermissionDeniedError, match="group 'legal'"):
            await sdk.runs.create(run.thread, run.skill, **options)
    with pytest.raises(PermissionDeniedError, match="group 'legal'"):
        await sdk.threads.update_state(run.thread, {"given": "salaries"})

    question = run.questions[0].id if run.questions else "none"
    http, ana = await served.http("service", acting_for="ana"), await signed_in(served, user="ana")
    reply = await http.post(f"/v1/runs/{run.id}/answers", json={"question": question, "answer": ""})
    assert reply.status_code == 403 and "x-stepwell-groups" in reply.text
    form = {"token": await ana.token(), "f": "salaries"}
    for action in (f"answer?question={question}", "retry", "fork"):
        assert (await ana.post(f"/console/runs/{run.id}/{action}", form)).status == 403
    assert await stack.runs.list() == [run]


async def test_member_resumes_with_the_runs_groups_and_a_branch_has_the_callers(stack, served):
    run = await stack.run(LOOKS_UP, input={"given": "ask"}, user="ana", groups=["legal"])
    member, other = [await served.sdk(user="ana", groups=it) for it in (["legal", "x"], ["ops"])]
    earlier = (await other.threads.get_history(run.thread))[1]["checkpoint"]

    resumed = await member.runs.wait(run.thread, run.skill, command={"resume": "a"})
    await other.runs.wait(run.thread, run.skill, checkpoint=earlier)
    branched = await other.runs.wait(run.thread, run.skill, command={"resume": "b"})

    assert (resumed["result"], branched["result"]) == (["a", "legal"], ["b", "ops"])


async def test_key_without_a_crons_groups_can_stop_it_but_not_make_it_fire(stack, served):
    skill = await stack.publish(LOOKS_UP)
    member, other = [(await served.sdk(user="ana", groups=it)).crons for it in (["legal"], [])]
    cron = (await member.create(skill, schedule="0 0 1 1 *", input={"given": 1}))["cron_id"]

    assert not (await other.update(cron, enabled=False))["enabled"]
    for change in ({"enabled": True}, {"schedule": "* * * * *", "enabled": False}):
        with pytest.raises(PermissionDeniedError, match="group 'legal'"):
            await other.update(cron, **change)
    assert (await member.update(cron, enabled=True))["enabled"]

    # With new options it has the caller's groups, so it is theirs to time.
    await other.update(cron, input={"given": 2})
    assert "01-02" in (await other.update(cron, schedule="0 0 2 1 *"))["next_run_date"]


SECRET = "heliotrope"
GRANTS = 'memory = "read"\nknowledge = ["docs"]'
FINDS = """
    async def find(state):
        if state.get("given") == "wait": await gate()
        found = [*await retrieve("docs", "tea"), *await recall("tea")]
        return {"result": [each.text for each in found]}
    def tell(state):
        if state.get("given") == "ask": ask(state["result"])
"""


async def finder(stack, *, readers=("legal", "board"), memory_of=None):
    """A skill that finds the secret, in a passage for these readers or in a group's memory."""
    text = "Tea is at four." if memory_of else f"The tea is {SECRET}."
    documents = [{"id": "menu", "text": text}]
    await stack.app.knowledge.ingest(documents, "docs", readers=None if memory_of else readers)
    if memory_of:
        await stack.app.memory.remember(f"The tea is {SECRET}", group=memory_of)
    return await stack.publish(FINDS, f'{GRANTS}\nuser_as_node = ["tell"]', name="finder")


@pytest.mark.parametrize("memory_of", [None, "legal"])
async def test_thread_that_holds_a_groups_text_is_read_only_with_that_group(served, memory_of):
    skill = await finder(served.stack, memory_of=memory_of)
    plain, member = [await served.sdk(user="ana", groups=it) for it in (["ops"], ["legal", "ops"])]
    thread = (await plain.threads.create(graph_id=skill))["thread_id"]
    await plain.threads.update_state(thread, {"given": "her query"}, as_node="tell")

    assert SECRET in str(await member.runs.wait(thread, skill, input={}))

    copy = (await member.threads.copy(thread))["thread_id"]
    fork = await served.stack.wait(
        await served.stack.runs.fork((await served.stack.runs.list())[0].id)
    )
    for each in (thread, copy, fork.thread):
        with pytest.raises(PermissionDeniedError, match="group 'legal'"):
            await plain.threads.get_state(each)
        for reader in (await served.sdk(user="ana", groups=["legal"]), await served.sdk()):
            assert SECRET in str(await reader.threads.get_state(each))
    assert (await plain.threads.search(), await plain.threads.count()) == ([], 0)
    assert (len(await member.threads.search()), await member.threads.count()) == (3, 3)
    await plain.threads.delete(thread)


async def test_thread_needs_only_one_of_a_passages_readers_and_no_group_for_open_text(served):
    skill = await finder(served.stack)
    run = await served.stack.runs.submit(skill, user="ana", groups=["legal", "board", "ops"])
    await served.stack.wait(run)
    assert await (await served.sdk(user="ana", groups=["board"])).threads.get(run.thread)

    run = await served.stack.runs.submit(skill, user="ana", groups=["ops"])
    await served.stack.wait(run)
    assert await (await served.sdk(user="ana")).threads.get(run.thread)


async def test_parent_and_child_are_restricted_by_what_either_has_read(stack, served):
    await finder(stack)
    echo = await stack.publish("def echo(state): return {'result': state['given']}")
    parent = f"""
        async def first(state): return {{"result": await call_skill("finder", {{}})}}
        async def second(state): await call_skill({echo!r}, {{"given": state["result"]}})
    """
    await stack.run(parent, user="ana", groups=["legal"])
    http, runs = await served.http(user="ana"), await stack.runs.list()
    assert [SECRET in str(run.output) for run in runs] == [True] * 3
    for run in runs:
        assert (await http.get(f"/v1/runs/{run.id}/trace")).status_code == 403


async def test_what_was_opened_or_queued_earlier_gets_nothing_once_a_thread_is_restricted(served):
    stack, skill = served.stack, await finder(served.stack)
    plain, member = [await served.sdk(user="ana", groups=it) for it in ([], ["legal"])]
    http, thread = await served.http(user="ana"), (await plain.threads.create())["thread_id"]
    first = await member.runs.create(thread, skill, input={"given": "wait"}, stream_mode="values")
    await stack.marked("gate")
    queued = await plain.runs.create(thread, skill, input={"given": "hers"})
    paths = ["stream", *(f"runs/{first['run_id']}/{end}" for end in ("stream", "join"))]
    requests = [http.build_request("GET", f"/threads/{thread}/{path}") for path in paths]
    replies = [await http.send(request, stream=True) for request in requests]
    assert [reply.status_code for reply in replies] == [200] * 3

    stack.open()

    for reply in replies:
        with suppress(httpx.RemoteProtocolError):  # The thread's stream is cut, and not ended.
            async for text in reply.aiter_text():
                assert SECRET not in text
    refused = await stack.runs.wait(queued["run_id"])
    assert refused.status == "failed" and "group 'legal'" in refused.error
    assert (await stack.runs.trace(refused.id)).steps == []


async def test_no_route_shows_a_restricted_thread_to_its_own_user_without_the_group(served):
    stack, skill = served.stack, await finder(served.stack)
    run = await stack.runs.submit(skill, {"given": "ask"}, user="ana", groups=["legal"])
    run, [checkpoint, *_] = await stack.wait(run), await stack.threads.history(run.thread)
    files = [await stack.app.files.put(run.thread, it, SECRET.encode()) for it in ("1", SECRET)]
    values = defaultdict(lambda: "1", run_id=run.id, thread_id=run.thread, thread=run.thread)
    values |= {"assistant_id": skill, "skill": skill, "checkpoint_id": checkpoint.id, "event": 3}
    values |= {"question": run.questions[0].id, "ids": [run.thread], "if_exists": "do_nothing"}
    routes = [it for it in routes_of(stack.app) if "/sign-" not in it.path]
    reading = [it for it in routes if it.method == "GET" or it.path.endswith(("search", "history"))]
    arguments = {"name": "getRunResult", "arguments": {"run": run.id}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments}
    mcp = {"method": "POST", "url": "/mcp", "json": call, "headers": {"accept": "application/json"}}

    async def showing(groups, routes):
        http, token = await client_with_session(served, user="ana", groups=groups)
        requests = [mcp, *(request for route in routes for request in route.requests(values))]
        for request in requests:
            if request["url"].startswith("/console") and request["method"] == "POST":
                request["data"] = {"token": token}
        return [each["url"] for each in requests if SECRET in (await send(http, each))[1]]

    assert len(set(await showing(["legal"], reading))) >= 15
    spared = [it for it in routes if it.method != "DELETE" and not it.path.endswith("cancel")]
    assert await showing(["ops"], spared) == []
    assert await stack.runs.get(run.id) == run
    http = await served.http(user="ana", groups=["ops"])
    assert (await http.delete(f"/v1/threads/{run.thread}/files/1")).status_code == 403
    assert await stack.app.files.list(run.thread) == files


async def test_thread_that_release_0_1_0_left_needs_all_the_groups_of_its_runs(own_stack):
    stack = await own_stack()
    skill, tenant = await stack.publish(LOOKS_UP), stack.app._tenant
    old, new = [await stack.runs.submit(skill, user="ana", groups=["a", "b"]) for _ in range(2)]
    await stack.backend.database.execute("HSET", tenant.keys.key("run", old.id), "format", 1)
    await tenant.execute("ZADD", tenant.keys.key("runs"), 1, old.id)
    async with serving(stack, start_server(stack.cluster)) as served:
        for groups, found in ((["a"], [new.id]), (["a", "b"], [new.id, old.id])):
            threads = await (await served.sdk(user="ana", groups=groups)).threads.search()
            assert [thread["thread_id"] for thread in threads] == found


async def test_cached_step_carries_no_groups_text_into_an_open_thread(stack, served):
    await finder(stack)
    source = """
        from langgraph.types import CachePolicy
        async def find(state):
            if state["given"]: return {"log": [it.text for it in await retrieve("docs", "tea")]}
        def tell(state): return {"result": [*state["log"], os.urandom(8).hex()]}
        graph = StateGraph(State).add_node(find).add_edge(START, "find").add_edge("find", "tell")
        graph.add_node(tell, cache_policy=CachePolicy(key_func=lambda state: "any"))
    """
    skill = await stack.publish(source, GRANTS)
    plain, member = [await served.sdk(user="ana", groups=it) for it in ([], ["legal"])]

    first, _, again = [await member.runs.wait(None, skill, input={"given": n}) for n in (1, 0, 1)]

    assert SECRET in str(first) and again == first
    [shown] = await plain.threads.search()
    assert SECRET not in str(shown)


async def test_fork_is_restricted_before_any_worker_has_it(own_stack, memory_url):
    stack = await own_stack(memory_url=memory_url)
    worker, skill = stack.worker(), await finder(stack)
    run = await stack.wait(await stack.runs.submit(skill, user="ana", groups=["legal"]))
    worker.send(signal.SIGSTOP)

    fork = await stack.runs.fork(run.id, edits={"result": run.output["result"]})

    async with serving(stack, start_server(stack.cluster)) as served:
        with pytest.raises(PermissionDeniedError, match="group 'legal'"):
            await (await served.sdk(user="ana")).runs.get(fork.thread, fork.id)
    worker.send(signal.SIGCONT)
