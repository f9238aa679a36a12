"""Answering questions."""

import asyncio

from tests.support.agents import HELLO, write_agent
from tests.support.console import admin_in_process, signed_in, value_of
from tests.support.model_server import call

YES_OR_NO = "def decide(state): return {'result': ask('Go?', schema=bool, timeout=3600)}"


async def test_question_shows_its_deadline_and_what_led_to_it(stack, admin):
    await stack.app.memory.remember("Likes tea", user="ana")
    source = f"async def look(state): await recall('drinks')\n{YES_OR_NO}"
    run = await stack.run(source, 'memory = "read"', {"given": "order 7"}, user="ana")

    page = await admin.open("/console")

    assert page.text(".context") == "statebegan with given order 7 memoryrecalled Likes tea"
    assert page.select("strong time")[0]["datetime"] == run.questions[0].deadline.isoformat()
    after = await admin.press(page, "No")
    assert after.link("Watch the run") == f"/console/runs/{run.id}" and "No open" in after.text()
    assert (await stack.wait(run)).output["result"] is False


async def test_marks_that_reorder_a_question_are_spelt_out(stack, admin):
    await stack.run("def decide(state): ask({'message': 'Pay\\u202e 21?', 'to': ['a\\u200bb']})")
    page = await admin.open("/console")
    assert page.text(".question h2, .pairs pre") == 'Pay\\u202e 21? ["a\\u200bb"]'


async def test_of_two_answers_at_once_one_wins_and_the_other_is_told(stack, served, admin):
    run = await stack.run(
        f"{YES_OR_NO}\ndef again(state): ask('And now?', schema=bool)", user="ana"
    )
    ana = await signed_in(served, user="ana")
    forms = [await visitor.open("/console") for visitor in (ana, admin)]

    pages = await asyncio.gather(ana.press(forms[0], "Yes"), admin.press(forms[1], "No"))

    assert sorted(page.status for page in pages) == [200, 409]
    [answer] = (await stack.runs.trace(run.id)).answers
    assert answer.value is (pages[0].status == 200)
    told = f"was not used. {answer.by} answered first, with: {'yes' if answer.value else 'no'}."
    assert told in pages[answer.value].text()
    assert (await stack.wait(run)).questions[0].value == "And now?"
    assert told in (await ana.press(forms[0], "Yes")).text()


async def test_answer_that_does_not_fit_keeps_what_was_typed(stack, admin):
    run = await stack.run("""
        from pydantic import BaseModel, Field
        from typing import Literal
        class Verdict(BaseModel):
            size: Literal["S", "M"]
            euros: int = Field(le=100)
            note: str
        def decide(state): return {"result": ask("How much?", schema=Verdict).model_dump()}
    """)
    typed = {"Size": "M", "Euros": "101", "Note": "\r\ntwo\r\nlines"}

    refused = await admin.press(await admin.open("/console"), "Answer", typed)

    assert refused.status == 422 and "101 is greater than the maximum" in refused.text()
    assert value_of(refused.control("Euros")) == "101" and "properties" not in refused.text()
    await admin.press(refused, "Answer", {"Euros": "100"})
    expected = {"size": "M", "euros": 100, "note": "\ntwo\nlines"}
    assert (await stack.wait(run)).output["result"] == expected


async def test_question_says_why_the_step_refused_the_last_answer(stack, admin):
    run = await stack.run("""
        from datetime import date
        def decide(state): ask("When?", schema=date), ask("And until?", schema=date)
    """)
    await stack.answer(run, "next Monday")

    for address in (f"/console/runs/{run.id}", "/console"):
        page = await admin.open(address)
        assert "was refused: Input should be a valid date" in page.text(".question")
    await admin.press(page, "Answer", {"Answer": "2030-01-31"})
    await stack.wait(run)
    following = (await admin.open("/console")).text(".question")
    assert "And until?" in following and "refused" not in following


async def test_unknown_outcome_says_what_each_choice_does_and_does_it(stack, admin):
    run = await stack.run("""
        @effect
        async def charge(order):
            mark("charged")
            raise TimeoutError
        async def pay(state): return {"result": await charge("A1")}
    """)
    page = await admin.open("/console")
    assert "may have taken place" in page.text() and "A1" in page.text(".pairs")
    assert "it happens twice" in page.text(".choice") and not page.select("[checked]")
    assert "No choice was made" in (await admin.press(page, "Answer")).text()

    await admin.press(page, "Answer", {"Make the call": True, "What it returned": "ignored"})
    await stack.wait(run)
    await admin.press(await admin.open("/console"), "Answer", {"Fail the step": True})
    assert (await stack.wait(run)).status == "failed"
    await stack.wait(await stack.runs.retry(run.id))
    done = {"Count it as done": True, "What it returned": "receipt 7"}
    await admin.press(await admin.open("/console"), "Answer", done)

    assert (await stack.wait(run)).output["result"] == "receipt 7"
    assert stack.marks == ["charged"] * 2


async def test_childs_question_is_listed_once_and_can_be_answered_from_its_parent(stack, admin):
    child = await stack.publish("def decide(state): return {'result': interrupt([1, 2])}")
    run = await stack.run(f"async def call(state): return await call_skill({child!r}, {{}})")

    assert len((await admin.open("/console")).select(".question")) == 1
    page = await admin.open(f"/console/runs/{run.id}")
    assert child in page.text("#children")
    await admin.press(page, "Answer", {"Answer": "the second"})
    assert (await stack.wait(run)).output["result"] == "the second"


async def test_each_question_of_a_fan_out_can_be_reached_and_so_can_a_breakpoint(stack, admin):
    run = await stack.run("""
        def decide(state): ask(f"Item {state['given']}?", schema=bool)
        graph = StateGraph(State).add_node(decide)
        sends = [Send("decide", {"given": n}) for n in range(12)]
        graph.add_conditional_edges(START, lambda _: sends)
    """)
    page = await admin.open("/console")
    rest = await admin.open(page.link("2 more questions"))
    assert len({it.get_text() for each in (page, rest) for it in each.select(".question h2")}) == 12
    await stack.runs.cancel(run.id)
    assert "cancelled first" in (await admin.press(rest, "Yes")).text()

    run = await stack.run("""
        graph = StateGraph(State).add_node("one", lambda _: None).add_edge(START, "one")
        graph = graph.compile(interrupt_before=["one"])
    """)
    await admin.press(await admin.open("/console"), "Go on")
    assert (await stack.wait(run)).status == "succeeded"


async def test_tool_call_of_a_scripted_model_is_edited_and_its_tokens_are_shown(chat_stack):
    stack = chat_stack
    tools = {"tools.py": 'def greet(name: str) -> str:\n    """Greet."""\n    return f"Hi {name}"'}
    skill = await stack.publish_folder(write_agent(stack.folder, '[tools]\ngreet = "ask"', tools))
    stack.model.script(call("greet", name="Ana"), "Done.")
    run = await stack.wait(await stack.runs.submit(skill, HELLO))

    admin = await admin_in_process(stack)
    page = await admin.open("/console")
    assert page.text(".question h2") == "May the agent call greet?"
    await admin.press(page, "Answer", {"Edit": True, "Arguments": '{"name": "Bo"}'})
    assert (await stack.wait(run)).output["messages"][-2]["content"].endswith("Hi Bo")
    page = await admin.open(f"/console/runs/{run.id}")
    assert "Asked: May the agent call greet?" in page.text("#timeline")
    assert "Tokens240" in page.text("#facts") and "120 tokens" in page.text("#timeline")
    assert "100 in · 20 out" in (await admin.open(page.link("model"))).text()
