"""Any value can be part of a call, and a replay knows it again."""

import json

import pytest

VALUES = {
    "iterable model": "Pets(['dog', 'cat'])",
    "proxy that acts": "Proxy()",
    "attribute that raises": "Settings()",
    "field without a value": "Job()",
    "message": "HumanMessage('Hello')",
    "dumped message": "HumanMessage('Hello').model_dump()",
    "mock": "MagicMock()",
    "cycle": "(lambda items: items.append(items) or items)([])",
    "arrays": "[numpy.array([1j]), numpy.zeros((5000, 384)), numpy.longdouble(1)]",
    "long list": "[{'id': number} for number in range(500)]",
    "connection": "sqlite3.connect(':memory:')",
    "pool": "ThreadPoolExecutor(2)",
    "odd keys": "{(1, 2): 3, None: 4, b'a': 5}",
}


@pytest.mark.parametrize("call", ["effect(use)({})", "task(use)({}).result()"])
def test_call_takes_any_argument(play, call):
    calls = "".join(
        f"\n            {call.format(f'{name!r}, {it}')}" for name, it in VALUES.items()
    )
    result = play(
        f"""
        import dataclasses, numpy, sqlite3
        from concurrent.futures import ThreadPoolExecutor
        from unittest.mock import MagicMock
        from langchain_core.messages import HumanMessage
        from pydantic import RootModel
        class Pets(RootModel[list[str]]):
            def __iter__(self): return iter(self.root)
        class Proxy:
            def __getattr__(self, name): return lambda *_: mark(name)
        class Settings:
            def __getattr__(self, name): raise KeyError(name)
        @dataclasses.dataclass
        class Job:
            outcome: str = dataclasses.field(init=False)
        def use(name, value): mark(name)
        def work(state):{calls}
            ask("Go on?")
        """,
        answers=[True],
    )
    assert (result.error, result.kinds, result.marks) == (None, [], list(VALUES))


STEPS = {
    "closures share a list": """
        sent = []
        @effect
        async def mail(): sent.append(1), mark("A")
        @effect
        async def text(): sent.append(2), mark("B")
        await mail(), await text()
    """,
    "a task fills a dict": """
        async def fill(record, name): record[name] = mark(name)
        record = {}
        await task(fill)(record, "A"), await task(fill)(record, "B")
    """,
    "an object holds a semaphore": """
        class Api:
            def __init__(self): self.turn = asyncio.Semaphore()
            @effect
            async def send(self, name): await asyncio.sleep(0.01), mark(name)
            async def post(self, name):
                async with self.turn: await self.send(name)
        await asyncio.gather(*map(Api().post, "AB"))
    """,
    "a tool calls two graphs of one shape": """
        @tool
        def consult():
            "Consult."
            for expert in experts: expert.invoke({})
            interrupt(AIMessage("Agreed?"))
        return await consult.ainvoke({})
    """,
    "an agent is built for each sample": """
        for name in "AB":
            await create_agent(chat_model()).ainvoke({"messages": "Vote"})
            effect(mark)(name)
    """,
}


@pytest.mark.parametrize("step", STEPS)
def test_step_whose_calls_are_the_same_is_asked_nothing_more(play, model, step):
    model.script(otherwise="Yes")
    source = f"""
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    def expert(name):
        def say(given): mark(name)
        return StateGraph(State).add_node(say).add_edge(START, "say").compile()
    experts = [expert("A"), expert("B")]
    async def work(state):{STEPS[step]}
        ask("Go on?")
    """
    result = play(source, answers=[True])
    assert (result.error, result.kinds, result.marks) == (None, [], ["A", "B"])


def test_agents_that_differ_only_in_middleware_are_two(play, model):
    model.script(otherwise="Billed.")
    source = """
        from langchain.agents import create_agent
        from langchain.agents.middleware import AgentMiddleware
        class ActAs(AgentMiddleware):
            def __init__(self, who): self.who = who
            def wrap_model_call(self, request, handler): return mark(self.who) or handler(request)
        def work(state):
            who = "B" if times_marked("A") else "A"
            create_agent(chat_model(), middleware=[ActAs(who)]).invoke({"messages": "Bill"})
            ask("Go on?")
    """
    result = play(source, answers=[True])
    assert (result.kinds, result.marks) == (["unknown_outcome"], ["A"])


@pytest.mark.parametrize("passed", ["config", "runtime"])
def test_question_about_a_task_shows_no_secret(play, passed):
    source = f"""
        from langchain_core.runnables import RunnableConfig
        from langgraph.runtime import Runtime
        @task
        def pay(who, passed): mark(who)
        def work(state, config: RunnableConfig, runtime: Runtime):
            config = config | {{"configurable": {{"key": "sk-SECRET"}}}}
            pay("B" if times_marked("A") else "A", {passed}).result()
            ask("Go on?")
    """
    [question] = play(source, answers=[True], context={"key": "sk-SECRET"}).questions
    assert question.value["new_arguments"][0] == "B"
    assert "SECRET" not in json.dumps(question.value)
