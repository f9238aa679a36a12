"""What stays in Redis, for how long, and in what form."""

import pytest
from pydantic import SecretStr

from stepwell import InvalidInputError, NotFoundError, StepwellError
from tests.support.deployment import Cluster, tenant_of, until

HALF_A_SECOND = 0.5 / 86_400

EVERYTHING = """
@effect
def send(text): return text
async def work(state):
    send("secret-argument")
    pause_for(0)
    answer = ask("secret-question", timeout=3600)
    await call_skill("leaf", {"given": "secret-call"})
    return {"result": [answer, "secret-output" * 500]}
"""


async def run_everything(stack):
    await stack.publish("def work(state): assert state['given']", name="leaf")
    options = {"user": "u1", "thread": "t", "idempotency_key": "k"}
    run = await stack.run(EVERYTHING, "concurrency = 1", {"given": "secret-input"}, **options)
    return await stack.answer(run, "secret-answer")


async def test_ended_runs_and_idle_threads_expire_and_leave_no_key(own_stack):
    stack = await own_stack()
    first = stack.worker()
    run = await run_everything(stack)
    failed = await stack.run("def work(state): 1 / 0")
    await stack.runs.cancel((await stack.run("def work(state): ask('?')")).id)
    assert (run.status, failed.status) == ("succeeded", "failed")
    first.kill()
    stack.worker(retention_days=HALF_A_SECOND, thread_retention_days=HALF_A_SECOND)

    async def is_empty():
        return not await stack.keys()

    await until(is_empty, "every key to expire")
    execute, pattern = stack.backend.database.execute, f"{stack.cluster.settings['prefix']}*"
    # On a Cluster, a command without a key goes only to the deployment's node.
    left = await execute("KEYS", pattern) + await execute("KEYS", stack.app._tenant.keys.base + "*")
    assert [key for key in left if run.id.encode() in key or b"slots" in key] == []
    with pytest.raises(NotFoundError, match="may have expired"):
        await stack.runs.get(run.id)


async def test_waiting_run_never_expires_and_keeps_its_threads_state(own_stack):
    stack = await own_stack(retention_days=HALF_A_SECOND)
    stack.worker()
    skill = await stack.publish("def work(state): return {'log': [state['given'] or ask('?')]}")
    await stack.runs.submit(skill, {"given": "early"}, thread="t")
    waiting = await stack.wait(await stack.runs.submit(skill, {"given": None}, thread="t"))
    await stack.runs.submit(skill, {"given": "later"})

    async def only_it_is_left():
        return await stack.runs.list() == [waiting]

    await until(only_it_is_left)
    assert (await stack.answer(waiting, "late")).output["log"] == ["early", "late"]


async def stored_bytes(stack):
    execute, base = stack.backend.database.execute, stack.app._tenant.keys.base
    reads = {b"hash": ["HVALS"], b"list": ["LRANGE", 0, -1], b"string": ["MGET"]}
    values = []
    for key in await stack.keys():
        if read := reads.get(await execute("TYPE", base + key)):
            values += await execute(read[0], base + key, *read[1:])
    return b"".join(values)


@pytest.mark.parametrize("key", ["0123456789abcdef", None])
async def test_with_a_key_no_input_state_answer_or_event_is_stored_in_the_clear(own_stack, key):
    stack = await own_stack(encryption_key=key)
    stack.worker()
    run = await run_everything(stack)
    await stack.run("def work(state): raise ValueError('secret-error')")
    await stack.run(EVERYTHING)
    await stack.app.schedules.create("leaf", {"given": "secret-cron"}, cron="0 0 1 1 *")
    assert run.output["result"][0] == "secret-answer"
    assert (b"secret-" in await stored_bytes(stack)) is (key is None)


async def test_client_without_the_key_is_told_to_set_it(own_stack):
    stack = await own_stack(encryption_key="0123456789abcdef")
    stack.worker()
    run = await stack.run("def work(state): return {'result': 1}")
    keyless = Cluster(stack.cluster.folder, **stack.cluster.settings | {"encryption_key": None})
    async with tenant_of(keyless, stack.tenant) as other:
        with pytest.raises(StepwellError, match="Set STEPWELL_ENCRYPTION_KEY"):
            await other.runs.get(run.id)


async def test_run_in_a_newer_format_is_refused_by_name(stack):
    run = await stack.run("def work(state): pass")
    key = stack.app._tenant.keys.key("run", run.id)
    await stack.backend.database.execute("HSET", key, "format", 3)
    with pytest.raises(StepwellError, match="format 3, which a newer Stepwell wrote"):
        await stack.runs.get(run.id)


async def test_storage_grows_in_proportion_to_a_threads_turns(stack):
    skill = await stack.publish("""
        from langgraph.graph import MessagesState
        def reply(state): return {"messages": [("ai", os.urandom(512).hex())]}
        graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    """)
    sizes = []
    for _ in range(2):
        for turn in range(100):
            run = await stack.runs.submit(skill, {"messages": [f"{turn:1024}"]}, thread="t")
        await stack.runs.wait(run.id, 200)
        sizes.append(len(await stored_bytes(stack)))
    assert sizes[1] < 2.3 * sizes[0]
    assert sizes[1] < 4_000_000


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input": {"given": "x" * 17_000_000}}, "the limit is 16,777,216"),
        ({"input": {"given": nested(200)}}, "more than 100 levels"),
        ({"input": {"given": float("nan")}}, "JSON cannot carry"),
        ({"input": {"given": object()}}, "JSON cannot carry"),
        ({"input": {"given": [10**5000]}}, "JSON cannot carry"),
        ({"context": {"key": SecretStr("sesame")}}, "a SecretStr, which JSON cannot carry"),
        ({"input": {"log": "text"}}, "at 'log', 'text' is not of type 'array'"),
        ({"input": {"givne": 1}}, "no key 'givne'. Its keys are: given, result, log"),
        ({"input": [1]}, "is not of type 'object'"),
        ({"user": ""}, "1 to 256 characters"),
        ({"thread": "t" * 257}, "1 to 256 characters"),
        ({"groups": "ops"}, "Give a list"),
        ({"if_busy": "wait"}, "Use one of: enqueue"),
        ({"config": {"model": "x"}}, "under 'configurable'"),
        ({"config": {"configurable": {"thread_id": "other"}}}, "which the runtime owns"),
        ({"config": {"metadata": {"run_id": "other"}}}, "which the runtime owns"),
    ],
)
async def test_bad_request_is_refused_with_the_cause_and_stores_nothing(stack, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await stack.submit("def work(state): pass", **options)
    assert await stack.keys() == []


@pytest.mark.parametrize("value", ["\ud800 \x00 \n", 2**80, -0.5, {"$": "x", "v": 1}, {}, [], ""])
async def test_any_json_comes_back_as_it_went_in(stack, value):
    run = await stack.run(
        "def work(state): return {'result': ask(state['given'])}", "", {"given": value}
    )
    assert run.questions[0].value == value
    assert (await stack.answer(run, value)).output["result"] == value
