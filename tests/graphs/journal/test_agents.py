"""Agents that know nothing of Stepwell, on real workers. Their model is a scripted server."""

import pytest

from tests.support.deployment import until
from tests.support.model_server import Silence, call
from tests.support.skill_folders import write

TOOLS = '''"""An agent."""
import os, pathlib, time
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

FOLDER = pathlib.Path({folder!r})
model = ChatOpenAI(model="scripted", base_url={url!r}, api_key="none", max_retries=0)

def note(text):
    with (FOLDER / "marks").open("a") as marks:
        marks.write(f"{{os.getpid()}} {{text}}\\n")

@tool
def mail(to: str) -> str:
    """Send a mail."""
    note("mail")
    return "sent"

@tool
def charge(cents: int) -> str:
    """Charge the card."""
    note("charge")
    while not (FOLDER / "open-gate").exists():
        time.sleep(0.01)
    return "charged"
'''
REVIEWED = """
review = HumanInTheLoopMiddleware({"charge": True})
graph = create_agent(model, [mail, charge], middleware=[review])
"""
PLAIN = "graph = create_agent(model, [mail, charge])"
DEEP = """
from deepagents import create_deep_agent
clerk = {"name": "clerk", "description": "Bills.", "system_prompt": "Bill."}
clerk["tools"] = [mail, charge]
graph = create_deep_agent(model, subagents=[clerk], interrupt_on={"charge": True})
"""
ASKED = {"messages": [{"role": "user", "content": "Bill them"}]}
APPROVE = {"decisions": [{"type": "approve"}]}
BOTH = [call("mail", to="ops"), call("charge", cents=500)]


def write_agent(stack, model, agent):
    source = TOOLS.format(folder=str(stack.folder), url=model.url) + agent
    assert "import stepwell" not in source and "from stepwell" not in source
    return write(stack.folder / "agent", {"graph.py": source})


async def start(stack, model, agent, **options):
    skill = await stack.publish_folder(write_agent(stack, model, agent))
    return await stack.runs.submit(skill, ASKED, **options)


async def lose_worker_inside_charge(stack, run):
    async def mail_is_recorded():
        events = await stack.events(run, "effect")
        return any((each.data["name"], each.data["state"]) == ("mail", "done") for each in events)

    await until(mail_is_recorded)
    (await stack.worker_at("charge")).kill()
    stack.open()
    stack.worker()
    run = await stack.wait(run)
    [question] = run.questions
    assert (question.kind, question.value["effect"]) == ("unknown_outcome", "charge")
    assert question.value["arguments"] == {"cents": 500}
    run = await stack.answer(run, {"action": "done", "result": "charged by hand"})
    assert (run.status, sorted(stack.marks)) == ("succeeded", ["charge", "mail"])
    return run


async def test_approved_charge_of_create_agent_is_not_repeated_by_a_kill(own_stack, model):
    stack = await own_stack()
    stack.worker()
    model.script(BOTH, "Billed.")
    run = await stack.wait(await start(stack, model, REVIEWED))
    await stack.runs.resume(run.id, APPROVE)
    run = await lose_worker_inside_charge(stack, run)
    assert (len(model.requests), model.results()) == (2, ["sent", "charged by hand"])
    steps = (await stack.runs.trace(run.id)).steps
    assert {effect["name"] for step in steps for effect in step.effects} == {"mail", "charge"}


async def test_approved_charge_of_a_deep_agents_subagent_is_not_repeated(own_stack, model):
    stack = await own_stack()
    stack.worker()
    plan = call("write_file", file_path="/plan.md", content="Bill")
    delegate = call("task", description="Bill them", subagent_type="clerk")
    model.script(plan, delegate, BOTH, "The clerk has billed.", "Billed.")
    run = await stack.wait(await start(stack, model, DEEP))
    await stack.runs.resume(run.id, APPROVE)
    run = await lose_worker_inside_charge(stack, run)
    assert (len(model.requests), model.results()[-1]) == (5, "The clerk has billed.")
    assert list(run.output["files"]) == ["/plan.md"]


async def test_deep_agent_that_loses_its_worker_while_a_subagent_thinks_asks_nothing(
    own_stack, model
):
    stack = await own_stack()
    worker = stack.worker()
    delegate = call("task", description="Think", subagent_type="general-purpose")
    model.script(
        delegate, call("write_file", file_path="/a", content="a"), Silence(), "Hm.", "Done."
    )
    run = await start(stack, model, DEEP)
    await until(lambda: len(model.requests) == 3)
    worker.kill()
    stack.worker()
    run = await stack.wait(run)
    assert (run.status, list(run.output["files"]), len(model.requests)) == ("succeeded", ["/a"], 5)


@pytest.mark.parametrize(
    "wrong",
    [
        True,
        {"decisions": []},
        {"decisions": [{"type": "accept"}]},
        {"decisions": [{"type": "edit"}]},
        {"decisions": [{"type": "edit", "edited_action": {"name": "nothing", "args": {}}}]},
    ],
)
async def test_wrong_shaped_decision_is_asked_for_again(stack, model, wrong):
    model.script(call("charge", cents=500), "Billed.")
    stack.open()
    first = await stack.wait(await start(stack, model, REVIEWED))
    run = await stack.answer(first, wrong)
    assert [question.value for question in run.questions] == [first.questions[0].value]
    assert len(await stack.events(run, "answer_refused")) == 1
    assert ((await stack.answer(run, APPROVE)).status, stack.marks) == ("succeeded", ["charge"])


async def test_message_after_a_cancel_finds_the_results_of_the_open_calls(stack, model):
    model.script(BOTH, "Both were done.")
    run = await start(stack, model, PLAIN, thread="t")
    await stack.marked("charge"), await stack.marked("mail")
    await stack.cancel_running(run)
    stack.open()
    run = await stack.wait(await stack.runs.submit(run.skill, {"messages": "Well?"}, thread="t"))
    assert (run.error, model.results()) == (None, ["sent", "charged"])


async def test_branch_from_open_calls_does_not_call_them_cancelled(stack, served, model):
    model.script(call("mail", to="ops"), "Mailed.", "I am not sure.")
    sdk = await served.sdk()
    thread = (await sdk.threads.create())["thread_id"]
    run = await stack.wait(await start(stack, model, PLAIN, thread=thread))
    [asking] = [it for it in await sdk.threads.get_history(thread) if it["next"] == ["tools"]]
    await sdk.runs.wait(thread, run.skill, input=ASKED, checkpoint=asking["checkpoint"])
    assert stack.marks == ["mail"]
    assert "may or may not have taken place" in model.results()[0]


async def test_message_after_an_undo_tells_the_model_of_it(stack, model):
    agent = """
import stepwell as sw

@sw.effect
def release(room): note("release")

@tool
@sw.effect(undo=release)
def book(room: int) -> str:
    "Book a room."
    return "booked"

review = HumanInTheLoopMiddleware({"charge": True})
graph = create_agent(model, [book, mail, charge], middleware=[review])
"""
    model.script([call("book", room=7), call("mail", to="ops")], call("charge", cents=5), "Fine.")
    source = TOOLS.format(folder=str(stack.folder), url=model.url) + agent
    skill = await stack.publish_folder(write(stack.folder / "booker", {"graph.py": source}))
    await stack.wait(await stack.runs.submit(skill, ASKED, thread="t"))
    run = await stack.wait(await stack.runs.submit(skill, ASKED, thread="t", if_busy="interrupt"))
    assert (run.error, stack.marks) == (None, ["mail", "release"])
    assert model.results()[:2] == [
        "The call was made, and then undone. It had returned: booked",
        "sent",
    ]


async def test_message_after_a_cancel_and_a_kill_says_which_call_was_cut_off(own_stack, model):
    stack = await own_stack()
    stack.worker()
    model.script(call("charge", cents=500), "I am not sure.")
    run = await start(stack, model, PLAIN, thread="t")
    (await stack.worker_at("charge")).kill()
    await stack.runs.cancel(run.id)
    stack.worker()
    run = await stack.wait(await stack.runs.submit(run.skill, ASKED, thread="t"))
    assert run.error is None and "may or may not have taken place" in model.results()[0]


@pytest.mark.parametrize("answers_it", [False, True])
async def test_message_in_place_of_an_approval_closes_the_open_call(stack, model, answers_it):
    model.script(asked := call("charge", cents=500), "As you wish.")
    run = await stack.wait(await start(stack, model, REVIEWED, thread="t"))
    own = [{"role": "tool", "tool_call_id": asked["id"], "content": "Skipped."}] * answers_it
    again = {"messages": [*own, {"role": "user", "content": "No, stop"}]}
    run = await stack.wait(
        await stack.runs.submit(run.skill, again, thread="t", if_busy="interrupt")
    )
    [result] = model.results()
    assert (run.error, stack.marks) == (None, [])
    assert result.startswith("Skipped." if answers_it else "The call was cancelled")
