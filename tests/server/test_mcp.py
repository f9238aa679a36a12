from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def mcp_client(served, mode="auto", **holder):
    headers = {"authorization": f"Bearer {await served.key(**holder)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{served.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_skill_is_a_tool_that_runs_for_the_keys_user(served, mode):
    skill = await served.stack.publish("""
        def greet(state):
            run = current_run()
            return {"result": [state["given"], run.user, *run.groups]}
    """)
    async with mcp_client(served, mode, user="u1", groups=["ops"]) as client:
        [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == skill]
        assert tool.description == "A skill under test."
        assert "given" in tool.input_schema["properties"]
        result = await client.call_tool(skill, {"given": "hello"})
    assert not result.is_error
    assert result.structured_content["output"]["result"] == ["hello", "u1", "ops"]


async def test_skill_that_takes_no_object_takes_one_argument(served):
    skill = await served.stack.publish("""
        @entrypoint()
        def graph(words: list[str]):
            return " ".join(words)
    """)
    async with mcp_client(served) as client:
        [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == skill]
        assert tool.input_schema["properties"]["input"]["type"] == "array"
        assert (await client.call_tool(skill, {"input": ["a", "b"]})).content[0].text == '"a b"'
        assert (await client.call_tool(skill, {"words": ["a"]})).is_error


async def test_run_that_needs_a_person_is_picked_up_later_by_its_own_user_alone(served):
    skill = await served.stack.publish("def confirm(state):\n    return {'result': ask('Sure?')}")
    async with mcp_client(served, user="u1") as client, mcp_client(served, user="u2") as other:
        waiting = await client.call_tool(skill, {})
        assert not waiting.is_error
        assert 'waits for a person to answer ["Sure?"]' in waiting.content[0].text
        which = {"run": waiting.structured_content["run"]}
        assert "has no run" in (await other.call_tool("getRunResult", which)).content[0].text

        await served.stack.runs.resume(which["run"], "yes")
        ended = await client.call_tool("getRunResult", which)
        assert ended.structured_content["output"]["result"] == "yes"


async def test_refusals_and_failures_are_tool_errors_with_their_cause(served):
    skill = await served.stack.publish("def fail(state):\n    raise ValueError('no stock')")
    async with mcp_client(served) as client:
        for tool, arguments, cause in [
            (skill, {}, "no stock"),
            (skill, {"gvien": 1}, "Its keys are: given"),
            ("no-such-skill", {}, "no-such-skill"),
            ("getRunResult", {"run": 7}, "The run id is 7"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert cause in result.content[0].text
