from tests.support.deployment import tenant_of

SKILL = """
async def work(state, runtime):
    await remember("Likes tea", key="drink")
    await runtime.store.aput(("notes",), "k", {"v": 1})
    await retrieve("docs", "zebra quantum saxophone")
    if state["given"] == "ask": ask("?")
    if state["given"] == "run":
        await gate()
        await remember("Written after the erasure")
"""


async def test_erasing_one_user_stops_their_runs_and_leaves_the_other_everything(stack):
    app = stack.app
    await app.knowledge.ingest([{"id": "a", "text": "Refunds take five days."}], "docs")
    skill = await stack.publish(SKILL, 'memory = "write"\nknowledge = ["docs"]')

    async def populate(user):
        await app.memory.remember("Likes milk", user=user, key="drink")
        await app.schedules.create(skill, cron="0 0 1 1 *", user=user)
        for given in ("end", "ask"):
            await stack.wait(await app.runs.submit(skill, {"given": given}, user=user))

    async def holdings():
        return await stack.keys(), await app.runs.list(), await app.schedules.list()

    await populate("u2")
    before, memories = await holdings(), await app.memory.history(user="u2")
    await populate("u1")
    await app.runs.submit(skill, {"given": "run"}, user="u1", idempotency_key="k")
    await stack.marked("gate")
    async with tenant_of(stack.cluster) as other:
        await other.app.memory.remember("Likes tea", user="u1")
        erased = await app.erase(user="u1")
        assert len(await other.app.memory.list(user="u1")) == 1
    stack.open()

    assert (erased.runs, erased.stopped_runs, erased.threads, erased.schedules) == (3, 2, 3, 1)
    assert erased.store_items == 1
    assert min(erased.memories, erased.queries, erased.checkpoints, erased.events) > 0
    assert (await holdings(), await app.memory.history(user="u2")) == (before, memories)
    assert set((await app.erase(user="u1")).model_dump().values()) == {0}


async def test_user_whose_id_is_too_long_for_a_run_can_be_erased(stack):
    await stack.app.memory.remember("Likes tea", user="u" * 1024)
    assert (await stack.app.erase(user="u" * 1024)).memories == 1
