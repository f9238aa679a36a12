"""What a key has set going stops when the key is revoked."""

from datetime import UTC, datetime

import pytest

from stepwell.client.internal.keys import ApiKeys
from stepwell.runtime.payloads import join_record, split_record
from stepwell.runtime.schedules import schedules
from tests.support.sdk_skills import skill

YEARLY = "0 0 1 1 *"


class Holder:
    def __init__(self, served, key, http):
        self.served, self.key, self.http = served, key, http

    async def send(self, method, path, body):
        reply = await self.http.request(method, path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def cron(self):
        body = {"assistant_id": await skill(self.served, "echo"), "schedule": YEARLY}
        return (await self.send("POST", "/runs/crons", body))["cron_id"]

    async def change(self, cron, **changes):
        return await self.send("PATCH", f"/runs/crons/{cron}", changes)

    async def revoke(self):
        await ApiKeys(self.served.stack.backend).revoke(self.key)


@pytest.fixture
def holder(served):
    async def make(role=None, **options):
        key = await served.key(role, **options)
        return Holder(served, key, await served.client({"x-api-key": key}))

    return make


async def enabled(stack):
    return {schedule.id for schedule in await stack.app.schedules.list() if schedule.next_at}


async def fire_all(stack):
    in_two_years = datetime.now(UTC).timestamp() + 2 * 366 * 86400
    await schedules.fire_due(stack.app._tenant, int(in_two_years * 1000))


async def rewrite_headers(stack, change):
    key, execute = stack.app._tenant.keys.key("schedules"), stack.backend.database.execute
    for name, record in (await execute("HGETALL", key)).items():
        header, body = split_record(record)
        await execute("HSET", key, name, join_record(change(header), body))


def as_of_0_1_0(header):
    return {name: header[name] for name in ("format", "user", "timetable")}


async def test_revoking_a_key_disables_its_crons_and_no_others(stack, served, holder):
    first, second = [await holder(user="ana", groups=["legal"]) for _ in range(2)]
    doomed, kept = await first.cron(), await second.cron()
    await stack.app.schedules.create(await skill(served, "echo"), cron=YEARLY, id="own", user="ana")

    assert (await stack.cli("keys", "revoke", first.key)).code == 0

    assert await enabled(stack) == {kept, "own"}
    [shown] = await second.send("POST", "/runs/crons/search", {"enabled": False})
    assert shown["cron_id"] == doomed and "was revoked" in shown["last_error"]
    await second.change(doomed, enabled=True)
    await fire_all(stack)
    assert len(await stack.runs.list()) == 3


async def test_key_that_changes_a_cron_takes_it_over_but_an_admins_only_joins(stack, holder):
    old, new = [await holder(user="ana", groups=["legal"]) for _ in range(2)]
    admin, moved, timed = await holder("admin"), await old.cron(), await old.cron()
    await new.change(moved, enabled=True)
    await admin.change(timed, schedule="0 0 2 1 *")

    await old.revoke()
    assert await enabled(stack) == {moved}

    await admin.change(timed, enabled=True)
    await fire_all(stack)
    assert await enabled(stack) == {moved, timed}
    await new.revoke()
    assert await enabled(stack) == {timed}


async def test_admin_key_is_replaced_without_stopping_a_cron(stack, holder):
    old, new, ana = await holder("admin"), await holder("admin"), await holder(user="ana")
    own, hers = await old.cron(), await ana.cron()
    await old.change(hers, schedule="0 0 2 1 *")
    for cron in (own, hers):
        await new.change(cron, enabled=True)

    await old.revoke()
    assert await enabled(stack) == {own, hers}
    await ana.revoke()
    assert await enabled(stack) == {own}
    assert (await new.change(hers, enabled=True))["last_error"] is None


async def test_cron_that_was_stored_while_its_key_was_being_revoked_never_fires(stack, holder):
    ana = await holder(user="ana")
    definition = await schedules.read(stack.app._tenant, await ana.cron())
    await ana.revoke()
    late = await schedules.read(stack.app._tenant, definition.id)
    await schedules.update(
        stack.app._tenant, late, late.submission, definition.timetable, late.api_keys
    )
    assert await enabled(stack) == {definition.id}

    await fire_all(stack)

    assert (await enabled(stack), await stack.runs.list()) == (set(), [])


async def test_cron_of_0_1_0_goes_with_a_key_that_could_have_made_it(stack, served, holder):
    member, plain = await holder(user="ana", groups=["legal"]), await holder(user="ana")
    service, bob = await holder("service"), await holder(user="bob")
    hers, nobodys, his = await member.cron(), await service.cron(), await bob.cron()
    await stack.app.schedules.create(await skill(served, "echo"), cron=YEARLY, id="own", user="ana")
    await bob.revoke()  # Which under 0.1.0 left his cron enabled.
    await (await holder("admin")).change(his, enabled=True)
    await rewrite_headers(stack, as_of_0_1_0)

    await plain.revoke()
    await (await holder(user="ana", groups=["legal"])).revoke()
    assert await enabled(stack) == {hers, nobodys, his, "own"}
    await fire_all(stack)
    assert await enabled(stack) == {hers, nobodys, "own"}
    await rewrite_headers(stack, as_of_0_1_0)
    await member.revoke()
    assert await enabled(stack) == {nobodys, "own"}
    await service.revoke()
    assert await enabled(stack) == {"own"}


@pytest.mark.parametrize("groups", [["legal"], []])
async def test_revoked_key_lends_its_groups_to_no_run_that_has_yet_to_begin(stack, holder, groups):
    name = await stack.publish("async def work(state): await gate(); pause_for(0.01)")
    ana = await holder(user="ana", groups=groups)
    body = {"assistant_id": name, "input": {}, "if_not_exists": "create"}
    begun, queued = [(await ana.send("POST", "/threads/t/runs", body))["run_id"] for _ in range(2)]
    await stack.marked("gate")

    await ana.revoke()
    stack.open()

    assert (await stack.runs.wait(begun)).status == "succeeded"
    run = await stack.runs.wait(queued)
    if groups:
        assert run.status == "failed" and "was revoked before the run began" in run.error
        run = await stack.wait(await stack.runs.retry(queued))
    assert run.status == "succeeded"
