"""Runs take turns on a thread, and a request that is sent twice counts once."""

import asyncio

import pytest

from stepwell import ConflictError, InvalidInputError, NotFoundError
from tests.support.deployment import tenant_of

APPEND = """
def first(state): return {"log": [state["given"]]}
async def second(state):
    if state["given"] == "slow": await gate()
    if state["given"] == "ask": ask("?")
"""


async def submit(stack, skill, given, **options):
    return await stack.runs.submit(skill, {"given": given}, **{"thread": "t"} | options)


async def test_runs_of_a_thread_go_in_submit_order_on_any_number_of_workers(own_stack):
    stack = await own_stack()
    stack.worker(), stack.worker()
    skill = await stack.publish(APPEND)
    runs = [await submit(stack, skill, n) for n in range(30)]
    assert (await stack.wait(runs[-1])).output["log"] == list(range(30))


async def test_waiting_run_keeps_its_turn(stack):
    skill = await stack.publish(APPEND)
    first = await stack.wait(await submit(stack, skill, "ask"))
    second = await submit(stack, skill, "next")
    await stack.wait(await submit(stack, skill, "elsewhere", thread="other"))
    assert (await stack.runs.get(second.id)).status == "queued"
    await stack.answer(first, True)
    assert (await stack.wait(second)).output["log"] == ["ask", "next"]


async def test_busy_thread_rejects_if_asked_to(stack):
    skill = await stack.publish(APPEND)
    first = await stack.wait(await submit(stack, skill, "ask"))
    with pytest.raises(ConflictError, match=f"busy with run {first.id}"):
        await submit(stack, skill, "next", if_busy="reject")
    await stack.answer(first, True)
    assert (await stack.wait(await submit(stack, skill, 1, if_busy="reject"))).error is None


@pytest.mark.parametrize("busy", ["slow", "ask"])
@pytest.mark.parametrize(("if_busy", "keeps_state"), [("interrupt", True), ("rollback", False)])
async def test_new_run_interrupts_or_rolls_back_those_ahead(stack, busy, if_busy, keeps_state):
    skill = await stack.publish(APPEND)
    await stack.wait(await submit(stack, skill, "before"))
    ahead = [await submit(stack, skill, busy), await submit(stack, skill, "queued")]
    await (stack.marked("gate") if busy == "slow" else stack.wait(ahead[0]))
    run = await stack.wait(await submit(stack, skill, "new", if_busy=if_busy))
    assert run.output["log"] == ["before", *[busy] * keeps_state, "new"]
    assert [(await stack.runs.get(run.id)).status for run in ahead] == ["cancelled"] * 2


async def test_rollback_also_takes_back_what_went_into_a_delta_channel(stack):
    skill = await stack.publish("""
        from langgraph.channels import DeltaChannel
        class Delta(TypedDict):
            log: Annotated[list, DeltaChannel(lambda old, new: old + sum(new, []))]
        def work(state: Delta):
            if state["log"][-1] == "ask": ask("?")
        graph = StateGraph(Delta).add_node(work).add_edge(START, "work")
    """)
    for given in ("before", "ask", "new"):
        run = await stack.runs.submit(skill, {"log": [given]}, thread="t", if_busy="rollback")
        run = await stack.wait(run)
    assert run.output["log"] == ["before", "new"]


async def test_run_after_a_failed_one_does_not_inherit_its_pending_step(stack):
    skill = await stack.publish("""
        def first(state): return {"log": [state["given"]]}
        def second(state): return {"log": [1 / state["given"]]}
    """)
    failed = await stack.wait(await submit(stack, skill, 0))
    assert (await stack.wait(await submit(stack, skill, 2))).output["log"] == [0, 2, 0.5]
    with pytest.raises(ConflictError, match="came after it on its thread"):
        await stack.runs.retry(failed.id)


async def test_thread_belongs_to_one_user_and_one_skill(stack):
    skill, other = await stack.publish(APPEND), await stack.publish(APPEND)
    await submit(stack, skill, 1, user="u1")
    for user in ("u2", None):
        with pytest.raises(ConflictError, match="belongs to another user"):
            await submit(stack, skill, 1, user=user)
    with pytest.raises(ConflictError, match=f"belongs to skill '{skill}'"):
        await submit(stack, other, 1, user="u1")


async def test_idempotency_key_gives_the_first_run_before_and_after_it_ends(stack):
    skill = await stack.publish(APPEND)
    runs = await asyncio.gather(*(submit(stack, skill, 1, idempotency_key="k") for _ in range(10)))
    assert len({run.id for run in runs}) == 1
    ended = await stack.wait(runs[0])
    assert await submit(stack, skill, 1, idempotency_key="k") == ended
    await stack.app.skills.retire(skill)
    assert await submit(stack, skill, 1, idempotency_key="k") == ended


async def test_idempotency_key_holds_under_any_spelling_of_the_skills_name(stack):
    skill = await stack.publish(APPEND)
    first = await submit(stack, skill, 1, idempotency_key="k")
    assert (await submit(stack, skill.upper(), 1, idempotency_key="k")).id == first.id


@pytest.mark.parametrize("other", [{"given": 2}, {"user": "u2"}, {"thread": "elsewhere"}])
async def test_idempotency_key_with_another_request_is_a_conflict(stack, other):
    skill = await stack.publish(APPEND)
    await submit(stack, skill, 1, idempotency_key="k")
    with pytest.raises(ConflictError, match="used for another request"):
        await submit(stack, skill, **{"given": 1} | other, idempotency_key="k")


@pytest.mark.parametrize("name", ["a:b", "{x}", "*", "t:line", "日本語 \n", "%3A", "0"])
async def test_any_text_may_name_a_thread_user_tenant_or_key(stack, name):
    skill = await stack.publish("def work(state): return {'result': vars(current_run())}")
    async with tenant_of(stack.cluster, f"{stack.tenant}{name}") as odd:
        options = {"thread": name, "user": name, "groups": [name], "idempotency_key": name}
        run = await odd.wait(await odd.runs.submit(skill, **options))
        seen = run.output["result"]
        assert [seen["thread"], seen["user"], *seen["groups"], run.thread, run.user] == [name] * 5
        assert seen["tenant"] == odd.tenant
        assert await odd.runs.list(user=name, thread=name) == [run]
        assert [thread.id for thread in await odd.threads.list(user=name)] == [name]
        await odd.threads.delete(name)
        assert await odd.keys() == []


async def test_tenants_and_prefixes_with_the_same_thread_id_do_not_meet(own_stack):
    first, second = await own_stack(), await own_stack()
    async with (
        tenant_of(first.cluster) as neighbour,
        tenant_of(second.cluster, first.tenant) as twin,
    ):
        first.worker(), second.worker()
        await first.publish(APPEND, name="append"), await second.publish(APPEND, name="append")
        for n, stack in enumerate([first, neighbour, twin]):
            run = await stack.wait(await submit(stack, "append", n))
            assert (run.output["log"], await stack.runs.list()) == ([n], [run])
        with pytest.raises(NotFoundError):
            await first.runs.get(run.id)


async def test_runs_and_threads_are_listed_newest_first_in_pages(own_stack):
    stack = await own_stack()
    skill = await stack.publish(APPEND)
    ids = [(await stack.runs.submit(skill, user=f"u{n % 2}")).id for n in range(230)][::-1]
    await stack.runs.cancel(ids[-1])
    for listing in (stack.runs.list, stack.threads.list):
        assert [it.id for it in await listing(limit=500)] == ids
        assert [it.id for it in await listing(user="u1", limit=3, before=ids[0])] == ids[2:8:2]
    assert [run.id for run in await stack.runs.list(status="cancelled", user="u0")] == ids[-1:]
    assert [run.id for run in await stack.runs.list(skill=skill.upper(), limit=1)] == ids[:1]
    with pytest.raises(InvalidInputError, match="Use one of: queued"):
        await stack.runs.list(status="done")


async def test_deleting_a_thread_stops_its_run_and_leaves_no_key(stack):
    skill = await stack.publish(APPEND)
    run = await submit(stack, skill, "slow", user="u1", idempotency_key="k")
    await stack.marked("gate")
    assert (await stack.threads.get("t")).busy
    waiting = asyncio.create_task(stack.wait(run))
    await stack.threads.delete("t")
    assert await stack.keys() == []
    await asyncio.gather(waiting, return_exceptions=True)
    with pytest.raises(NotFoundError, match="no thread 't'"):
        await stack.threads.get("t")
