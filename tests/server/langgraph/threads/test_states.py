import asyncio

from langgraph.pregel.remote import RemoteGraph

from tests.support.sdk_skills import ran, refused, skill


async def test_state_and_history_show_each_checkpoint(served):
    threads = (await served.sdk("admin")).threads
    for turn in (1, 2):
        run = await ran(served, "echo", {"given": turn}, thread="t")

    history = await threads.get_history("t")
    assert [state["values"]["log"] for state in history] == [[1, 2], [1], [1], [1], [], []]
    assert await threads.get_state("t") == history[0]
    second = history[1]["checkpoint"]
    assert history[0]["parent_checkpoint"] == second
    assert await threads.get_state("t", second) == history[1]
    assert await threads.get_state("t", checkpoint_id=second["checkpoint_id"]) == history[1]
    for before in (second, second["checkpoint_id"], {"configurable": second}):
        assert await threads.get_history("t", before=before, limit=2) == history[2:4]
    assert await threads.get_history("t", metadata={"run_id": run.id}) == history[:3]
    chosen = await threads.get_state("t", select=["next", "values.given"])
    assert chosen == {"next": [], "values": {"given": 2}}


async def test_a_thread_without_state_has_an_empty_one(served):
    sdk = await served.sdk(user="ann")
    await sdk.threads.create(thread_id="t")
    state = await RemoteGraph("any", client=sdk).aget_state({"configurable": {"thread_id": "t"}})
    assert (state.values, state.next) == ({}, ())
    assert await sdk.threads.get_history("t") == []


async def test_a_checkpoint_that_is_not_the_threads_is_refused(served):
    threads = (await served.sdk("admin")).threads
    await ran(served, "echo", thread="t")
    await refused(404, "no checkpoint", threads.get_state("t", checkpoint_id="1"))
    await refused(404, "no checkpoint", threads.update_state("t", {}, checkpoint_id="1"))
    await refused(404, "no subgraph", threads.get_state("t", {"checkpoint_ns": "other:1"}))
    await refused(422, "another thread_id", threads.get_state("t", {"thread_id": "u"}))


async def test_a_question_is_an_interrupt_that_its_id_resumes(served):
    sdk = await served.sdk(user="ann")
    run = await ran(served, "pay", thread="t", user="ann")
    [question] = run.questions
    shown = [{"id": question.id, "value": "Send?", "response_schema": {"type": "boolean"}}]

    state = await sdk.threads.get_state("t")
    [task] = state["tasks"]
    assert (state["next"], state["interrupts"], task["interrupts"]) == (["pay"], shown, shown)
    assert (await sdk.threads.search())[0]["interrupts"] == {task["id"]: shown}
    assert [each["interrupts"] for each in await sdk.threads.get_history("t")] == [shown, []]

    output = await sdk.runs.wait("t", run.skill, command={"resume": {question.id: True}})
    assert output["result"] == [True, None]
    assert (await sdk.threads.get("t"))["interrupts"] == {}


async def test_each_parallel_step_shows_its_own_question_or_its_childs_and_no_timer(served):
    await skill(served, "pay")
    run = await served.stack.run("""
        async def work(job):
            if job == "timer":
                pause_for(timedelta(days=1))
            await call_skill("sdk-pay", {}) if job == "child" else ask(job)

        graph = StateGraph(State).add_node(work)
        jobs = ["timer", "first", "child", "second"]
        graph.add_conditional_edges(START, lambda state: [Send("work", job) for job in jobs])
    """)
    await served.stack.wait((await served.stack.runs.list(parent=run.id))[0])

    tasks = (await (await served.sdk("admin")).threads.get_state(run.thread))["tasks"]

    shown = [[each["value"] for each in task["interrupts"]] for task in tasks]
    assert shown == [[], ["first"], ["Send?"], ["second"]]


async def test_a_subgraphs_state_is_read_inline_or_by_its_checkpoint(served):
    threads = (await served.sdk("admin")).threads
    await ran(served, "nested", thread="t")

    middle = (await threads.get_state("t", subgraphs=True))["tasks"][0]["state"]
    inner = middle["tasks"][0]["state"]
    assert (inner["next"], inner["interrupts"][0]["value"]) == (["confirm"], "Sure?")
    place = (await threads.get_state("t"))["tasks"][0]["checkpoint"]
    assert await threads.get_state("t", place, subgraphs=True) == middle
    place = inner["checkpoint"] | {"checkpoint_id": None}
    history = await threads.get_history("t", checkpoint=place)
    assert [state["next"] for state in history] == [["confirm"], ["prepare"], ["__start__"]]


async def test_remote_graph_reads_and_updates_state(served):
    run = await ran(served, "pay", {"given": "old"}, thread="t")
    remote = RemoteGraph(run.skill, client=await served.sdk("admin"))
    config = {"configurable": {"thread_id": "t"}}

    changed = await remote.aupdate_state(config, {"given": "new"})

    for state in await asyncio.gather(remote.aget_state(config), remote.aget_state(changed)):
        assert (state.values["given"], state.interrupts[0].id) == ("new", run.questions[0].id)
    earlier = [each.next async for each in remote.aget_state_history(config, before=changed)]
    assert earlier == [("__start__",)]


async def test_a_skill_that_the_server_cannot_import_is_named_and_hides_no_thread(served):
    threads = (await served.sdk("admin")).threads
    run = await served.stack.run(f"""
        if os.getpid() == {served.server.pid}:
            import only_on_workers

        def work(state): pass
    """)
    await ran(served, "echo", {"given": 1})

    cause = await refused(409, "'only_on_workers'", threads.get_state(run.thread))
    assert "same packages as the workers" in cause
    readable, unreadable = await threads.search()
    assert (readable["values"]["log"], unreadable["values"]) == ([1], None)
    assert unreadable["error"] == cause
