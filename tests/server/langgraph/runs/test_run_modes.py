"""Each stream mode, against the same graph streamed by plain LangGraph. The model is scripted."""

import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from stepwell.core.json.plain import plain
from tests.support.streams import CHAT, collect, data_of, local_graph, new_thread, numbering_ids

QUESTION = {"messages": [{"role": "user", "content": "1 + 2?", "id": "question"}]}
MODES = ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug", "tools"]

# What a deployment adds to a config, and what no two runs share.
NOT_COMPARED = {"thread_id", "run_id", "graph_id", "assistant_id", "timestamp"}


def comparable(chunks):
    def cleaned(value):
        if isinstance(value, dict):
            kept = (k for k in sorted(value) if k not in NOT_COMPARED and "stepwell_" not in k)
            fields = {key: cleaned(value[key]) for key in kept}
            return {key: it for key, it in fields.items() if (key, it) != ("metadata", {})}
        return [cleaned(each) for each in value] if isinstance(value, list) else value

    numbered = numbering_ids()
    return [json.loads(numbered(json.dumps(cleaned(plain(chunk))))) for chunk in chunks]


async def streamed_locally(modes, subgraphs):
    graph = local_graph(CHAT, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "local"}}
    stream = graph.astream(
        QUESTION, config, stream_mode=modes, subgraphs=subgraphs, durability="sync"
    )
    return [plain(chunk if subgraphs else ((), *chunk)) async for chunk in stream]


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_every_mode_gives_the_chunks_that_the_graph_streams_locally(served, subgraphs):
    skill, sdk = await served.stack.publish(CHAT), await served.sdk()
    modes = [mode.replace("messages", "messages-tuple") for mode in MODES]

    parts = await collect(
        sdk.runs.stream(None, skill, input=QUESTION, stream_mode=modes, stream_subgraphs=subgraphs)
    )

    assert (parts[0].event, parts[-1].event) == ("metadata", "end")
    remote = [(p.event.split("|")[1:], p.event.split("|")[0], p.data) for p in parts[1:-1]]
    local = await streamed_locally(MODES, subgraphs)
    for mode in MODES:
        expected = comparable(chunk for chunk in local if chunk[1] == mode)
        assert comparable(chunk for chunk in remote if chunk[1] == mode) == expected, mode
        assert expected or (mode == "tools" and not subgraphs), mode
    assert any(namespace for namespace, _, _ in remote) == subgraphs


async def test_tokens_come_after_their_steps_start_and_before_its_update(served):
    skill, sdk = await served.stack.publish(CHAT), await served.sdk()
    modes = ["custom", "messages-tuple", "updates", "values"]

    parts = await collect(sdk.runs.stream(None, skill, input=QUESTION, stream_mode=modes))

    first_step = [part.event for part in parts[1:9]]
    assert first_step == ["values", "custom", *["messages"] * 4, "updates", "values"]
    calls = [call for m, _ in data_of(parts, "messages")[:4] for call in m["tool_call_chunks"]]
    assert "".join(call["args"] for call in calls) == '{"a": 1, "b": 2}'


async def test_messages_mode_gives_each_message_as_it_grows(served):
    skill, sdk = await served.stack.publish(CHAT), await served.sdk()

    stream = sdk.runs.stream(
        None, skill, input=QUESTION, stream_mode="messages", stream_subgraphs=True
    )
    by_event = {}
    async for part in stream:
        by_event.setdefault(part.event.split("|")[0], []).append(part.data)

    growing = [message["content"] for [message] in by_event["messages/partial"]]
    assert growing[-5:] == ["It ", "It is ", "It is 3", "It is 3.", "It is 3."]
    complete = [message for [message] in by_event["messages/complete"]]
    assert [message["type"] for message in complete] == ["ai", "tool", "ai"]
    assert complete[0]["tool_calls"][0]["args"] == {"a": 1, "b": 2}
    announced = [(id, it) for each in by_event["messages/metadata"] for id, it in each.items()]
    assert [id for id, _ in announced] == [message["id"] for message in complete]
    assert announced[0][1]["metadata"]["langgraph_node"] == "plan"


async def test_events_mode_gives_langchains_events_without_those_of_chains_in_mid_stream(served):
    skill, sdk = await served.stack.publish(CHAT), await served.sdk()

    parts = await collect(sdk.runs.stream(None, skill, input=QUESTION, stream_mode="events"))

    local = await collect(local_graph(CHAT).astream_events(QUESTION, version="v2"))

    def outline(events):
        return [(e["event"], e["name"]) for e in events if e["event"] != "on_chain_stream"]

    assert outline(data_of(parts, "events")) == outline(local)
    assert data_of(parts, "events")[-1]["data"]["output"]["messages"][-1]["content"] == "It is 3."


async def test_entrypoint_streams_its_tasks_and_its_result(served):
    skill = await served.stack.publish("""
        @task
        def double(number):
            return 2 * number
        @entrypoint()
        def graph(given: dict):
            return [double(given["n"]).result(), interrupt("more?")]
    """)
    sdk = await served.sdk()
    thread, modes = await new_thread(sdk), ["values", "updates"]

    paused = await collect(sdk.runs.stream(thread, skill, input={"n": 2}, stream_mode=modes))
    resume = {"resume": "no"}
    ended = await collect(sdk.runs.stream(thread, skill, command=resume, stream_mode=modes))

    assert data_of(paused, "updates")[0] == {"double": 4}
    assert list(data_of(paused, "values")[-1]) == ["__interrupt__"]
    assert data_of(ended, "values")[-1] == [4, "no"]


async def test_values_show_the_whole_state_and_the_result_only_the_output(served):
    skill = await served.stack.publish("""
        class Output(TypedDict):
            result: Any
        def answer(state):
            return {"result": 1, "log": ["private"]}
        graph = StateGraph(State, output_schema=Output).add_node(answer).add_edge(START, "answer")
    """)
    sdk = await served.sdk()

    parts = await collect(sdk.runs.stream(None, skill, input={"given": 0}))

    assert data_of(parts, "values")[-1] == {"given": 0, "result": 1, "log": ["private"]}
    started = parts[0].data
    assert await sdk.runs.join(started["thread_id"], started["run_id"]) == {"result": 1}


async def test_run_that_recorded_no_mode_can_still_be_followed(served):
    run = await served.stack.run(CHAT, input=QUESTION)
    sdk = await served.sdk()

    parts = await collect(sdk.runs.join_stream(run.thread, run.id))
    tokens = await collect(sdk.runs.join_stream(run.thread, run.id, stream_mode="messages-tuple"))

    assert [part.event for part in parts] == [
        *("metadata", "custom", "updates", "updates", "values", "end")
    ]
    assert data_of(parts, "values") == [run.output]
    assert [part.event for part in tokens] == ["metadata", "end"]  # Its text is a subgraph's.
    with pytest.raises(Exception, match="did not record the stream_mode 'debug'"):
        await collect(sdk.runs.join_stream(run.thread, run.id, stream_mode="debug"))


async def test_streamed_values_take_storage_in_proportion_to_a_threads_turns(served):
    skill = await served.stack.publish("""
        from langgraph.graph import MessagesState
        def echo(state):
            return {"messages": [("ai", state["messages"][-1].content[::-1])]}
        graph = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo")
    """)
    sdk, execute = await served.sdk(), served.stack.backend.database.execute
    thread = await new_thread(sdk)

    async def size_after(turns):
        for turn in turns:
            message = {"messages": [("user", f"{turn:05}" * 2000)]}
            await collect(sdk.runs.stream(thread, skill, input=message))
        keys = await execute("KEYS", f"{served.stack.app._tenant.keys.base}*")
        # Only a key that is text is sent to its node of a Cluster.
        return sum([await execute("MEMORY", "USAGE", key.decode(), "SAMPLES", 0) for key in keys])

    first_half = await size_after(range(8))

    assert await size_after(range(8, 16)) < 2.3 * first_half
