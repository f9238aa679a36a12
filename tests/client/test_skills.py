"""The library with a real worker behind it."""

import json

import pytest

from stepwell import ConflictError
from tests.support.deployment import write_skill
from tests.support.skill_folders import graph_source, write

PROJECT = {
    "langgraph.json": json.dumps(
        {
            "dependencies": ["."],
            "graphs": {"notes": "./src/notes_app/graph.py:graph", "made": "notes_app.graph:make"},
            "env": ".env",
        }
    ),
    ".env": "NOTES_SIGNATURE=from the env file",
    "src/notes_app/__init__.py": "",
    "src/notes_app/shapes.py": """
        from dataclasses import dataclass
        from langgraph.graph import MessagesState

        @dataclass
        class Context:
            customer: str

        @dataclass
        class Draft:
            text: str

        class State(MessagesState):
            draft: object
    """,
    "src/notes_app/graph.py": """
        import os
        from langchain_core.runnables import RunnableConfig
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, StateGraph
        from langgraph.runtime import Runtime
        from langgraph.types import interrupt
        from langgraph_sdk.runtime import ServerRuntime
        from notes_app.shapes import Context, Draft, State

        def draft(state: State, runtime: Runtime[Context]):
            earlier = runtime.store.get(("notes", runtime.context.customer), "last")
            return {"draft": Draft(earlier.value["text"] if earlier else "nothing")}

        async def send(state: State, config: RunnableConfig, runtime: Runtime[Context]):
            answer, customer = interrupt("Send?"), runtime.context.customer
            note = {"text": state["messages"][-1].content}
            await runtime.store.aput(("notes", customer), "last", note)
            tone, signature = config["configurable"]["tone"], os.environ["NOTES_SIGNATURE"]
            reply = [customer, tone, answer, state["draft"].text, signature]
            return {"messages": [("ai", ", ".join(reply))]}

        builder = StateGraph(State, context_schema=Context).add_sequence([draft, send])
        graph = builder.add_edge(START, "draft").compile(checkpointer=InMemorySaver())

        def make(config, runtime: ServerRuntime[Context]):
            run = runtime.execution_runtime
            text = run and f"{run.context.customer}, {config['configurable']['tone']}"
            reply = {"messages": [("ai", text)]}
            return StateGraph(State).add_node("say", lambda _: reply).add_edge(START, "say")
    """,
}
ASKS = """
def decide(state):
    return {{"result": [{version}, ask("Go on?")]}}
"""


async def test_langgraph_project_runs_unchanged_with_its_context_config_and_store(
    own_stack, memory_url, tmp_path
):
    stack = await own_stack(memory_url=memory_url, lease_seconds=30)
    root = write(tmp_path / "project", PROJECT)
    await stack.app.skills.publish(root)
    stack.worker()

    async def reply(skill, text, customer):
        given = {"context": {"customer": customer}, "config": {"configurable": {"tone": "warm"}}}
        run = await stack.wait(await stack.runs.submit(skill, {"messages": [text]}, **given))
        run = await stack.answer(run, "yes") if run.questions else run
        assert run.error is None
        return run.output["messages"][-1]["content"]

    assert await reply("notes", "one", "c1") == "c1, warm, yes, nothing, from the env file"
    assert await reply("notes", "two", "c1") == "c1, warm, yes, one, from the env file"
    assert await reply("notes", "three", "c2") == "c2, warm, yes, nothing, from the env file"
    assert await reply("made", "four", "c3") == "c3, warm"

    only_config = {"configurable": {"customer": "c4", "tone": "dry"}}
    run = await stack.runs.submit("notes", {"messages": ["five"]}, config=only_config)
    run = await stack.answer(await stack.wait(run), "yes")
    assert run.output["messages"][-1]["content"].startswith("c4, dry")


async def test_paused_run_of_a_project_fails_loudly_if_its_step_is_gone(own_stack, tmp_path):
    stack = await own_stack(lease_seconds=30)
    source = graph_source("interrupt('Go on?')", "from langgraph.types import interrupt")
    files = {"langgraph.json": '{"graphs": {"a": "./a.py:graph"}}', "a.py": source}
    await stack.app.skills.publish(write(tmp_path / "project", files))
    worker = stack.worker()
    paused = await stack.wait(await stack.runs.submit("a", {}))
    worker.kill()
    write(tmp_path / "project", {"a.py": source.replace("reply", "respond")})
    stack.worker()
    run = await stack.answer(paused, "yes")
    assert run.status == "failed"
    assert "'reply'" in run.error


async def test_worker_runs_only_approved_versions_and_finishes_runs_of_retired_ones(
    own_stack, tmp_path
):
    stack = await own_stack(lease_seconds=30)
    skills, folder = stack.app.skills, tmp_path / "decide"
    await skills.publish(write_skill(folder, ASKS.format(version=1)))
    await skills.review(True)
    stack.worker()
    imported = tmp_path / "imported"
    on_import = f"open({str(imported)!r}, 'w').close()"
    [held] = await skills.publish(write_skill(folder, on_import + ASKS.format(version=2)))

    first = await stack.wait(await stack.runs.submit("decide", {}))
    for attempt in (
        stack.runs.submit("decide", {}, version=held.digest),
        stack.runs.resume(first.id, "yes", version=held.digest),
    ):
        with pytest.raises(ConflictError, match="waiting for review"):
            await attempt
    assert not imported.exists()

    await skills.approve("decide")
    second = await stack.wait(await stack.runs.submit("decide", {}))
    await skills.retire("decide")
    with pytest.raises(ConflictError, match="retired"):
        await stack.runs.submit("decide", {})
    ended = [await stack.answer(run, "yes") for run in (first, second)]
    assert [run.output["result"] for run in ended] == [[1, "yes"], [2, "yes"]]
