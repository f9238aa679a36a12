import asyncio

ASKS = """
def confirm(state):
    return {"result": ask(f"Send {state['given']}?", schema=bool)}
"""


async def test_each_caller_lists_the_questions_of_their_own_runs(served):
    stack = served.stack
    skill = await stack.publish(ASKS)
    for user in ("u1", "u2", None):
        await stack.wait(await stack.runs.submit(skill, {"given": user}, user=user))
    asleep = await stack.submit("def nap(state):\n    pause_for(timedelta(days=1))", user="u1")
    await stack.until_status(asleep, "waiting")

    async def asked(client, **query):
        return [q["value"] for q in (await client.get("/v1/questions", params=query)).json()]

    admin = await served.http()
    assert await asked(admin) == ["Send None?", "Send u2?", "Send u1?"]
    assert await asked(admin, skill=asleep.skill) == []
    assert await asked(await served.http(user="u1")) == ["Send u1?"]
    assert await asked(await served.http("service", acting_for="u2")) == ["Send u2?"]
    assert await asked(await served.http("admin", acting_for="u2")) == ["Send u2?"]
    assert await asked(await served.http("service")) == ["Send None?"]

    [newest] = (await admin.get("/v1/questions", params={"limit": 1})).json()
    assert await asked(admin, before=newest["run"]) == ["Send u2?", "Send u1?"]


async def test_question_of_a_child_is_listed_once(served):
    child = await served.stack.publish(ASKS)
    source = f"async def call(state):\n    await call_skill({child!r}, {{'given': 'it'}})"
    parent = await served.stack.run(source)
    listed = (await (await served.http()).get("/v1/questions")).json()
    assert [(q["id"], q["skill"]) for q in listed] == [(parent.questions[0].id, child)]


async def test_of_two_answers_one_wins_and_the_trace_says_who_gave_it(served):
    run = await served.stack.run(ASKS, input={"given": "it"}, user="u1")
    http, path = await served.http(user="u1"), f"/v1/runs/{run.id}"
    question = run.questions[0].id

    misfit = await http.post(f"{path}/answers", json={"question": question, "answer": "maybe"})
    assert misfit.status_code == 422
    assert "The question stays open" in misfit.json()["detail"]

    answer = {"question": question, "answer": True}
    replies = await asyncio.gather(*(http.post(f"{path}/answers", json=answer) for _ in "ab"))
    assert sorted(reply.status_code for reply in replies) == [200, 409]
    await served.stack.wait(run)
    trace = (await http.get(f"{path}/trace")).json()
    assert trace["run"]["output"]["result"] is True
    assert [(given["value"], given["by"]) for given in trace["answers"]] == [(True, "u1")]
