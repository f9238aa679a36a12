"""Webhooks from real runs and workers, to a receiver on loopback."""

import re
import threading

import httpx
import pytest

from stepwell import ConflictError, InvalidInputError
from stepwell.runtime.restoring import hold_unfinished
from stepwell.runtime.schedules import schedules
from tests.support.deployment import PATIENCE, Cluster, tenant_of, until
from tests.support.monitoring import Page, get, probes_of
from tests.support.receiver import outcomes
from tests.support.server import serving, start_server

ECHO = "def work(state): return {'result': state.get('given')}"
ASKS = "def work(state): return {'result': ask('Go on?')}"


@pytest.fixture(scope="module")
def cluster(redis_server, allowing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("webhooks")
    cluster = Cluster(folder, redis_url=redis_server.url, encryption_key="k" * 16, **allowing)
    cluster.worker("--port", 0, log_level="debug", webhook_timeout_seconds=300)
    yield cluster
    cluster.close()


@pytest.fixture
async def stack(cluster):
    async with tenant_of(cluster) as stack:
        yield stack


async def test_end_of_a_run_is_told_signed_and_shown_in_its_events(stack, hook):
    given = "Zoë " * 1000
    run = await stack.run(ECHO, input={"given": given}, user="u1", webhook=hook.url)
    [request] = await hook.gets()
    body = request.verified()
    assert (body["type"], body["tenant"], body["abridged"]) == (
        "run.succeeded",
        stack.tenant,
        False,
    )
    assert body["data"] == run.model_dump(mode="json")
    assert body["data"]["output"]["result"] == given
    outcome = {"id": request.id, "kind": "run.succeeded", "state": "delivered", "attempt": 1}
    assert await outcomes(stack, run) == [outcome | {"code": 200, "error": None}]
    assert "webhook run.succeeded delivered" in (await stack.cli("runs", "watch", run.id)).stdout


async def test_each_kind_of_end_is_told_and_a_retried_run_tells_again(stack, hook):
    source = """
        def work(state):
            mark("try")
            assert times_marked("try") > 1, "not yet"
    """
    run = await stack.run(source, webhook=hook.url)
    await hook.gets()
    await stack.runs.retry(run.id)
    await hook.gets(2)
    await stack.runs.cancel((await stack.submit(ECHO, delay=600, webhook=hook.url)).id)
    requests = await hook.gets(3)
    bodies = [request.verified() for request in requests]
    assert [body["type"] for body in bodies] == ["run.failed", "run.succeeded", "run.cancelled"]
    assert "not yet" in bodies[0]["data"]["error"]
    assert len({request.id for request in requests}) == 3


async def test_each_question_is_told_once_and_a_timer_not_at_all(stack, hook):
    source = """
        def a(state): return {"log": [ask("A?")]}
        def b(state): return {"log": [ask("B?")]}
        def c(state): pause_for(timedelta(milliseconds=1))
        graph = StateGraph(State).add_node(a).add_node(b).add_node(c)
        graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    """
    run = await stack.run(source, webhook=hook.url)
    asked = (await hook.gets())[0].verified()
    assert (asked["type"], asked["data"]["waiting_on"]) == ("run.question", "person")
    assert sorted(question["value"] for question in asked["data"]["questions"]) == ["A?", "B?"]
    for question in asked["data"]["questions"]:
        await stack.answer(run, 1, question=question["id"])
    told = [outcome["kind"] for outcome in await outcomes(stack, run)]
    assert told == ["run.question", "run.succeeded"]
    assert not [key for key in await stack.keys() if key.endswith(":told")]


async def test_question_is_told_with_its_approvers(stack, hook):
    await stack.run("def step(state): ask('Pay?', approvers=['managers'])", webhook=hook.url)
    [question] = (await hook.gets())[0].verified()["data"]["questions"]
    assert question["approvers"] == ["managers"]


async def test_question_of_a_descendant_is_told_and_its_end_is_not(stack, hook):
    calls = "async def work(state): return await call_skill({!r}, {{}})".format
    middle = await stack.publish(calls(await stack.publish(ASKS)))
    run = await stack.submit(calls(middle), webhook=hook.url)
    asked = (await hook.gets())[0].verified()["data"]
    [question] = asked["questions"]
    assert asked["id"] == run.id != question["run"]
    await stack.runs.resume(run.id, "yes", question=question["id"])
    ended = (await hook.gets(2))[1].verified()["data"]
    assert (ended["id"], ended["output"]["result"]) == (run.id, "yes")
    assert len(await outcomes(stack, run)) == 2


async def test_retried_run_tells_of_a_question_that_came_while_it_had_failed(stack, hook):
    child = await stack.publish("async def work(state): await gate(); ask('Go on?')")
    failing = await stack.publish("def work(state): mark('try'); assert times_marked('try') > 1")
    source = f"""
        async def a(state): await call_skill({child!r}, {{}})
        async def b(state): await call_skill({failing!r}, {{}})
        graph = StateGraph(State).add_node(a).add_node(b).add_edge(START, "a").add_edge(START, "b")
    """
    run = await stack.submit(source, webhook=hook.url)
    await hook.gets()
    stack.open()
    [asker] = await stack.runs.list(skill=child)
    await stack.wait(asker)
    await stack.runs.retry(run.id)
    failed, asked = (request.verified() for request in await hook.gets(2))
    assert (failed["type"], asked["data"]["questions"][0]["run"]) == ("run.failed", asker.id)


async def test_refused_webhook_comes_again_unchanged_and_its_secrets_show_nowhere(stack, hook):
    hook.replies.append(302)
    url = hook.url.replace("//", "//me:hunter2@") + "?token=hunter2"
    run = await stack.run(ASKS, webhook=url)
    await hook.gets()
    await stack.answer(run, 1)
    requests = await hook.gets(3)
    first, again = [each for each in requests if each.id == requests[0].id]
    assert again.body == first.body and again.verified()["data"]["status"] == "waiting"

    tries = [each for each in await outcomes(stack, run) if each["id"] == first.id]
    summary = [(each["attempt"], each["state"], each["code"]) for each in tries]
    assert summary == [(1, "retrying", 302), (2, "delivered", 200)]
    logs = stack.cluster.workers[0].stderr
    assert "No redirect is followed" in tries[0]["error"] and "webhook not accepted" in logs
    assert "hunter2" not in f"{logs}{tries}"


async def test_receiver_that_is_gone_is_not_tried_again(stack, hook):
    hook.replies.append(410)
    run = await stack.run(ECHO, webhook=hook.url)
    assert [outcome["state"] for outcome in await outcomes(stack, run)] == ["abandoned"]


async def test_abandoned_webhook_is_counted_from_zero_and_logged_with_its_tenant(stack, hook):
    worker = stack.cluster.workers[0]
    url = await probes_of(worker)

    async def abandoned():
        return Page(await get(f"{url}/metrics"))("webhook_attempts_total", outcome="abandoned")

    before = await abandoned()
    hook.replies.append(410)
    run = await stack.run(ECHO, webhook=hook.url)
    await outcomes(stack, run)
    assert await abandoned() == before + 1
    [line] = re.findall(f".*webhook abandoned.*{run.id}.*", worker.stderr)
    assert stack.tenant in line


async def test_large_output_is_left_out_so_that_the_news_arrives(stack, hook):
    run = await stack.run("def work(state): return {'result': 'x' * 300_000}", webhook=hook.url)
    body = (await hook.gets())[0].verified()
    assert (body["abridged"], body["data"]["id"], body["data"]["output"]) == (True, run.id, None)


async def test_url_that_is_not_allowed_is_refused_and_nothing_is_stored(stack):
    skill, url = await stack.publish(ECHO), "https://hooks.example.com/"
    with pytest.raises(InvalidInputError, match="STEPWELL_WEBHOOK_HOSTS"):
        await stack.runs.submit(skill, webhook=url)
    with pytest.raises(InvalidInputError, match="STEPWELL_WEBHOOK_HOSTS"):
        await stack.app.schedules.create(skill, cron="* * * * *", webhook=url)
    assert await stack.keys() == []


async def test_idempotency_key_tells_once_and_a_fork_not_at_all(stack, hook):
    skill = await stack.publish(ECHO)
    for _ in range(2):
        run = await stack.wait(
            await stack.runs.submit(skill, idempotency_key="k", webhook=hook.url)
        )
    with pytest.raises(ConflictError, match="another request"):
        await stack.runs.submit(skill, idempotency_key="k", webhook=f"{hook.url}/other")
    fork = await stack.wait(await stack.runs.fork(run.id))
    assert await outcomes(stack, fork) == []
    assert len(hook.received) == 1


async def test_runs_of_a_schedule_are_told(stack, hook):
    skill = await stack.publish(ECHO)
    schedule = await stack.app.schedules.create(skill, cron="0 0 1 1 *", webhook=hook.url)
    await schedules.fire_due(stack.app._tenant, int(schedule.next_at.timestamp() * 1000))
    assert (await hook.gets())[0].verified()["data"]["skill"] == skill


async def test_sdk_run_is_told_of_though_it_is_to_be_deleted(stack, hook):
    skill = await stack.publish(ECHO)
    hook.replies.append(500)
    async with serving(stack, start_server(stack.cluster)) as served:
        sdk = await served.sdk()
        with pytest.raises(httpx.HTTPStatusError, match="STEPWELL_WEBHOOK_HOSTS"):
            await sdk.runs.create(None, skill, webhook="https://hooks.example.com/")
        await sdk.runs.wait(
            None, skill, input={"given": 1}, webhook=hook.url, on_completion="delete"
        )
    assert (await hook.gets(2))[1].verified()["data"]["output"]["result"] == 1


async def test_receiver_that_hangs_holds_up_no_run_and_no_other_tenant(stack, hook, receiver):
    answering = threading.Event()
    hook.replies += [lambda _: answering.wait(PATIENCE)] * 40
    skill = await stack.publish(ECHO)
    for _ in range(40):
        run = await stack.runs.submit(skill, user="u1", delay=600, webhook=hook.url)
        await stack.runs.cancel(run.id)
    await hook.gets(32)
    assert (await stack.run(ECHO)).status == "succeeded"
    async with tenant_of(stack.cluster) as other:
        await other.run(ECHO, webhook=f"{receiver.url}/other-tenant")
        await receiver.gets("/other-tenant")
    assert len(hook.received) == 32
    for thread in await stack.threads.list(user="u1"):
        await stack.threads.delete(thread.id)
    answering.set()


async def test_after_a_restore_an_end_is_still_told_and_a_question_only_once_released(stack, hook):
    hook.replies += [500] * 20
    asking = await stack.run(ASKS, webhook=hook.url)
    ended = await stack.run(ECHO, webhook=hook.url)
    await until(lambda: len({request.id for request in hook.received}) == 2)
    before = {request.verified()["type"]: request.id for request in hook.received}
    await hold_unfinished(stack.backend.database, stack.backend.settings.prefix)
    hook.replies.clear()
    last = (await outcomes(stack, ended))[-1]
    assert (last["id"], last["state"]) == (before["run.succeeded"], "delivered")
    assert "delivered" not in [outcome["state"] for outcome in await outcomes(stack, asking)]

    told = len(hook.received)
    await stack.runs.retry(asking.id)
    anew = (await hook.gets(told + 1))[-1]
    assert anew.id != before["run.question"]
    assert anew.verified()["data"]["questions"][0]["id"] == asking.questions[0].id
