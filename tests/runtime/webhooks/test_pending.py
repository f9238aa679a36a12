"""What becomes of a webhook between its transition and its receiver."""

import signal

from stepwell.embedded.control import shut_down_all
from stepwell.runtime.webhooks.dispatcher import take_due
from tests.support.commands import Command
from tests.support.deployment import Cluster, write_skill
from tests.support.receiver import outcomes

ECHO = "def work(state): return {'result': state.get('given')}"


async def test_webhook_outlives_the_worker_that_was_sending_it(own_stack, allowing, hook, receiver):
    stack = await own_stack(**allowing, lease_seconds=0.5, webhook_timeout_seconds=1)
    hook.replies.append(receiver.hang)
    run = await stack.runs.cancel((await stack.submit(ECHO, webhook=hook.url)).id)
    first = stack.worker()
    await hook.gets()
    first.send(signal.SIGKILL)
    stack.worker()
    cut_off, again = await hook.gets(2)
    assert (again.id, again.body) == (cut_off.id, cut_off.body)
    assert (await outcomes(stack, run))[-1]["state"] == "delivered"


async def test_worker_checks_the_host_again_and_gives_up_in_the_end(own_stack, allowing, hook):
    stack = await own_stack(**allowing)
    stack.worker(webhook_hosts=[], webhook_retry_hours=0.05 / 3600)
    run = await stack.run(ECHO, webhook=hook.url)
    first, last = await outcomes(stack, run)
    assert (first["state"], last["state"]) == ("retrying", "abandoned")
    assert "STEPWELL_WEBHOOK_HOSTS" in last["error"] and hook.received == []


async def test_outcome_counts_once_and_not_from_a_worker_that_lost_its_lease(
    own_stack, allowing, hook
):
    stack = await own_stack(**allowing)
    tenant = stack.app._tenant
    run = await stack.runs.cancel((await stack.submit(ECHO, webhook=hook.url)).id)
    [stale] = await take_due(tenant, 10, lease=0)
    [held] = await take_due(tenant, 10, lease=60)
    assert await take_due(tenant, 10, lease=60) == []
    await stale.settle("abandoned", None, {})
    for _ in range(2):
        await held.settle("retrying", 60, {})
    for _ in range(2):
        await stale.settle("delivered", None, {})
    assert [outcome["state"] for outcome in await outcomes(stack, run)] == ["retrying", "delivered"]


async def test_erasing_a_user_drops_their_pending_webhooks_alone(
    own_stack, allowing, hook, memory_url
):
    stack = await own_stack(**allowing, memory_url=memory_url)
    skill = await stack.publish(ECHO)
    for user in ("erased", "kept"):
        await stack.runs.cancel((await stack.runs.submit(skill, user=user, webhook=hook.url)).id)
    await stack.runs.submit(skill, user="erased", webhook=hook.url)
    await stack.app.erase(user="erased")
    [webhook] = await take_due(stack.app._tenant, 10, lease=60)
    assert (await stack.runs.get(webhook.run)).user == "kept"
    await stack.app.erase(user="kept")
    assert await stack.keys() == []


async def test_url_is_stored_encrypted(own_stack, allowing, hook):
    stack = await own_stack(**allowing, encryption_key="k" * 16)
    run = await stack.runs.cancel((await stack.submit(ECHO, webhook=f"{hook.url}?hunter2")).id)
    for part in ("data", "notices"):
        key = stack.app._tenant.keys.key("run", run.id, part)
        stored = await stack.backend.database.execute("HVALS", key)
        assert stored and b"hunter2" not in b"".join(stored)


async def test_command_with_a_worker_of_its_own_tells_before_it_exits(allowing, hook, tmp_path):
    write_skill(tmp_path / "skills/echo", ECHO)
    environment = Cluster(tmp_path / "home", **allowing).environment()
    try:
        command = Command(
            "run", "echo", "--webhook", hook.url, cwd=tmp_path, environment=environment
        )
        assert command.wait().code == 0, command.stderr
    finally:
        shut_down_all(tmp_path / "home")
    assert [request.verified()["type"] for request in hook.received] == ["run.succeeded"]
