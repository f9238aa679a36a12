"""A few hundred bytes of YAML that would be gigabytes as JSON, in each place that takes a value."""

import pytest

ALIASES = """
    import yaml
    from langgraph.config import get_store, get_stream_writer
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    vast = yaml.safe_load("\\n".join(["a0: &a0 [lol]", *lines]))

    @effect
    async def takes(value): ...

    @task
    async def task_gives():
        return vast

    async def step(state):
        match state["given"]:
            case "state": return {"result": vast}
            case "send": return Command(goto=Send("step", vast))
            case "argument": await takes(vast)
            case "task": await task_gives()
            case "event": get_stream_writer()(vast)
            case "question": ask(vast)
            case "interrupt": interrupt(vast)
            case "child": await call_skill("any", vast)
            case "store": await get_store().aput(("a",), "b", vast)
            case "metadata": await remember("A fact", metadata=vast)
            case "turns": await remember_turns([{"speaker": "a", "text": "b", "metadata": vast}])
            case "filter": await retrieve("docs", "query", where=vast)
"""
PLACES = "state send task event question interrupt child store metadata turns filter"


@pytest.mark.parametrize("place", PLACES.split())
async def test_yaml_with_nested_aliases_is_refused_as_it_passes_the_limit(stack, place):
    grants = 'memory = "write"\nknowledge = ["docs"]'
    skill = await stack.publish(ALIASES, grants, name="aliases")
    run = await stack.wait(await stack.runs.submit(skill, {"given": place}, user="ada"))
    assert run.status == "failed" and "limit" in run.error, run.error


async def test_effect_takes_such_a_value_without_writing_it_out(stack):
    run = await stack.run(ALIASES, input={"given": "argument"})
    assert run.status == "succeeded"


async def test_stream_of_such_a_value_ends_with_the_refusal(served):
    skill = await served.stack.publish(ALIASES, name="aliases-streamed")
    modes = ["values", "updates", "debug", "events"]
    stream = (await served.sdk()).runs.stream(
        None, skill, input={"given": "state"}, stream_mode=modes
    )
    *_, last = [part async for part in stream]
    assert last.event == "error" and "limit of 64 MiB" in last.data["message"]
