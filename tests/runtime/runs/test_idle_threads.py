"""What is left of a thread once its runs have expired."""

import pytest

from stepwell import NotFoundError
from stepwell.runtime.langgraph_api.thread_records import ThreadRecords
from stepwell.runtime.runs.submission import Submission, submit
from tests.support.deployment import until
from tests.support.receiver import SECRET, Hook, Receiver

DAY = 86_400_000
LOGS = "def work(state): return {'log': [state['given']], 'result': state['given'] * 3000}"


async def pass_days(stack, days):
    """Move the tenant's past back, and wait until a worker has dealt with what fell due."""
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    shift = """
        for _, status in ipairs({'succeeded', 'failed', 'cancelled'}) do  -- As ended.lua would.
          for _, id in ipairs(redis.call('ZRANGE', KEYS[1] .. 'runs:status:' .. status, 0, -1)) do
            local run = redis.call('HMGET', KEYS[1] .. 'run:' .. id, 'away', 'updated', 'order')
            if run[1] then
              redis.call('ZADD', KEYS[1] .. 'ended', 'NX', run[2], id)
              redis.call('HSET', KEYS[1] .. 'archive:cursors', status, run[3])
            end
          end
        end
        for _, index in ipairs({'ended', 'threads:due', 'threads:named'}) do
          for _, member in ipairs(redis.call('ZRANGE', KEYS[1] .. index, 0, -1)) do
            redis.call('ZINCRBY', KEYS[1] .. index, ARGV[1], member)
          end
        end
        for _, thread in ipairs(redis.call('ZRANGE', KEYS[1] .. 'threads', 0, -1)) do
          redis.call('HINCRBY', KEYS[1] .. 'thread:' .. thread, 'updated', ARGV[1])
        end"""
    await execute("EVAL", shift, 1, keys.base, -days * DAY)
    await stack.wake_reconcilers()


async def idle(stack, thread="t"):
    """Until the thread's runs have expired, and its old checkpoints are gone."""
    await pass_days(stack, 31)
    key = stack.app._tenant.keys.key("thread", thread)

    async def is_pruned():
        updated, pruned = await stack.backend.database.execute("HMGET", key, "updated", "pruned")
        assert updated, "the thread is gone"
        return pruned == updated

    await until(is_pruned, "the thread to be pruned")


async def until_empty(stack):
    async def is_empty():
        return not await stack.keys()

    await until(is_empty, "every key to go")


async def turn(stack, skill, given, **options):
    run = await stack.runs.submit(skill, {"given": given}, **{"thread": "t"} | options)
    return await stack.wait(run)


async def stored(stack):
    execute, base = stack.backend.database.execute, stack.app._tenant.keys.base
    hashes = [base + key for key in await stack.keys()]
    hashes = [key for key in hashes if await execute("TYPE", key) == b"hash"]
    return b"".join([value for key in hashes for value in await execute("HVALS", key)])


async def test_named_thread_keeps_its_latest_state_and_nothing_older(stack):
    skill = await stack.publish(LOGS)
    for given in "ab":
        await turn(stack, skill, given)
    unnamed = await turn(stack, skill, "c", thread=None)
    await idle(stack)

    assert await stack.runs.list() == []
    assert [thread.id for thread in await stack.threads.list()] == ["t"]
    [latest] = await stack.threads.history("t")
    assert latest.values["log"] == ["a", "b"]
    assert b"aaaa" not in await stored(stack)
    assert not [key for key in await stack.keys() if unnamed.id in key]

    assert (await turn(stack, skill, "d")).output["log"] == ["a", "b", "d"]
    await idle(stack)
    assert len(await stack.threads.history("t")) == 1


async def test_thread_that_a_later_run_named_is_kept(stack):
    skill = await stack.publish(LOGS)
    first = await turn(stack, skill, "a", thread=None)
    await turn(stack, skill, "b", thread=first.thread)
    await idle(stack, first.thread)
    assert (await turn(stack, skill, "c", thread=first.thread)).output["log"] == ["a", "b", "c"]


async def test_thread_from_before_the_index_of_named_threads_is_kept(stack):
    skill = await stack.publish(LOGS)
    await turn(stack, skill, "a")
    await stack.backend.database.execute("DEL", stack.app._tenant.keys.key("threads", "named"))
    await idle(stack)
    assert (await turn(stack, skill, "b")).output["log"] == ["a", "b"]


@pytest.mark.parametrize("ending", ["delete", "erase", "ttl"])
async def test_idle_thread_can_still_be_ended(stack, ending):
    await turn(stack, await stack.publish(LOGS), "a", user="u1")
    await idle(stack)
    if ending == "delete":
        await stack.threads.delete("t")
    elif ending == "erase":
        assert (await stack.app.erase(user="u1")).threads == 1
    else:
        await ThreadRecords(stack.app._tenant).update("t", "u1", {}, ttl=0.01)
    await until_empty(stack)


async def test_thread_retention_ends_idle_threads_but_not_busy_ones_or_those_with_a_ttl(own_stack):
    stack = await own_stack()
    first = stack.worker()
    skill = await stack.publish(LOGS)
    await ThreadRecords(stack.app._tenant).create("own ttl", None, ttl=100 * 86_400)
    for thread in ("t", "own ttl", "busy"):
        await turn(stack, skill, "a", thread=thread)
    await stack.runs.submit(skill, {"given": "b"}, thread="busy", delay=3600)
    await idle(stack)
    await turn(stack, skill, "a", thread="has runs")
    first.kill()
    await pass_days(stack, 8)
    stack.worker(thread_retention_days=7)

    async def are_left():
        return {thread.id for thread in await stack.threads.list()} == {"own ttl", "busy"}

    await until(are_left)
    assert len(await stack.threads.history("own ttl")) == 1


async def test_deltas_and_subgraphs_that_remember_survive_and_finished_subgraphs_go(stack):
    skill = await stack.publish("""
        from langgraph.channels.delta import DeltaChannel
        def extend(state, writes): return [*(state or []), *(x for w in writes for x in w)]
        class Outer(State):
            deltas: Annotated[list, DeltaChannel(extend)]
        class Inner(TypedDict, total=False):
            given: Any
            seen: Annotated[list, operator.add]
            result: Any
        def note(inner: Inner): return {"seen": [inner["given"]], "result": inner["seen"]}
        def scribble(inner: Inner): return {"seen": ["scratch" * 50]}
        def one(step, **options):
            return StateGraph(Inner).add_node("a", step).add_edge(START, "a").compile(**options)
        def add(outer: Outer): return {"deltas": [outer["given"]]}
        steps = [("once", one(scribble)), ("keeps", one(note, checkpointer=True)), ("add", add)]
        graph = StateGraph(Outer).add_sequence(steps).add_edge(START, "once")
    """)
    for given in "ab":
        await turn(stack, skill, given)
    assert b"scratch" in await stored(stack)
    await idle(stack)
    assert b"scratch" not in await stored(stack)
    output = (await turn(stack, skill, "c")).output
    assert (output["deltas"], output["result"]) == (["a", "b", "c"], ["a", "b"])


async def test_run_that_was_rolled_back_is_not_taken_for_the_latest_state(stack):
    skill = await stack.publish(f"{LOGS}\ndef check(state): state['given'] == 'b' and ask('?')")
    for given in "ab":
        await turn(stack, skill, given)
    late = await stack.runs.submit(skill, thread="t", if_busy="rollback", delay=3600)
    await stack.runs.cancel(late.id)
    await idle(stack)
    assert (await turn(stack, skill, "c")).output["log"] == ["a", "c"]


async def test_going_on_from_a_failed_run_that_has_expired_repeats_no_effect(stack):
    skill = await stack.publish("""
        @effect
        def pay(): mark("paid")
        def work(state): pay(), 1 / 0
    """)
    await turn(stack, skill, "a")
    await idle(stack)
    going_on = Submission.of(skill, None, thread="t")
    going_on.request["command"] = {}
    run = await stack.wait(await submit(stack.app._tenant, going_on))
    assert ("would repeat that step's effects" in run.error, stack.marks) == (True, ["paid"])
    await stack.threads.delete("t")
    assert await stack.keys() == []


async def test_run_does_not_expire_before_its_webhook_is_told(own_stack):
    with Receiver() as receiver:
        hook = Hook(receiver, "/hook")
        hook.replies.append(500)
        stack = await own_stack(webhook_hosts=[receiver.url], webhook_secret=SECRET)
        run = await stack.runs.cancel((await stack.submit(LOGS, webhook=hook.url)).id)
        await pass_days(stack, 31)
        stack.worker()
        await hook.gets(2)
        await until_empty(stack)
    with pytest.raises(NotFoundError):
        await stack.runs.get(run.id)
