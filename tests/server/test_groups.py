"""A run keeps the groups that it was submitted with, and lends them to no key that lacks them."""

import pytest
from langgraph_sdk.errors import PermissionDeniedError

from tests.support.console import signed_in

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
