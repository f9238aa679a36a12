"""A plain LangChain tool is an effect."""

import pytest

DONE, RETRY = {"action": "done"}, {"action": "retry"}

TOOLS = """
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException, tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode

def call(name, id="1", **arguments):
    return {"type": "tool_call", "id": id, "name": name, "args": arguments}

@tool
def charge(cents: int):
    "Charge."
    mark("charge")
    return {"paid": cents}

@tool
async def slow():
    "Take a while."
    mark("slow")
    await asyncio.sleep(60 * (times_marked("slow") == 1))
    return "at last"
"""


def tool_node(tools, *calls, options=""):
    return f"""
def model(state): return {{"messages": [AIMessage("", tool_calls=[{", ".join(calls)}])]}}
steps = [model, ("tools", ToolNode([{tools}]{options}))]
graph = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "model")
"""


def said(result):
    assert result.status == "succeeded", result.error or result.questions
    return [message["content"] for message in result.output["messages"][1:]]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("charge.invoke({'cents': 5})", {"paid": 5}),
        ("(await charge.ainvoke({'cents': 5}))", {"paid": 5}),
        ("charge.run({'cents': 5})", {"paid": 5}),
        ("charge.batch([{'cents': 5}])", [{"paid": 5}]),
        ("charge.invoke(call('charge', cents=5)).content", '{"paid": 5}'),
        ("Tool('old', lambda text: mark('charge') or text, 'Old.').invoke('a')", "a"),
        ("(await Own().ainvoke({'cents': 5}))", 5),
        ("(await asyncio.get_running_loop().run_in_executor(None, Own().run, {'cents': 5}))", 5),
    ],
)
def test_finished_call_is_replayed_however_it_is_made(play, call, result):
    source = f"""{TOOLS}
class Own(BaseTool):
    name: str = "own"
    description: str = "Own."
    def _run(self, cents: int): return mark("charge") or cents
async def work(state): return {{"result": [{call}, ask("Go on?")][0]}}
"""
    played = play(source, answers=[True])
    assert (played.output["result"], played.marks) == (result, ["charge"])
    assert [effect["state"] for step in played.steps for effect in step.effects] == [
        "done",
        "replayed",
    ]


def test_command_and_writes_of_a_finished_tool_are_replayed(play):
    source = f"""{TOOLS}
from langgraph.config import get_config
class MessagesState(MessagesState):
    result: Any
    log: Annotated[list, operator.add]
@tool
def note(id: Annotated[str, InjectedToolCallId]):
    "Note."
    mark("note")
    get_config()["configurable"]["__pregel_send"]([("log", ["sent"])])
    return Command(update={{"result": 7, "messages": [ToolMessage("noted", tool_call_id=id)]}})
@tool
async def confirm():
    "Confirm."
    return interrupt("Sure?")
{tool_node("note, confirm", "call('note')", "call('confirm', '2')")}
"""
    played = play(source, input={"messages": []}, answers=["yes"])
    assert (said(played), played.marks) == (["noted", "yes"], ["note"])
    assert (played.output["result"], played.output["log"]) == (7, ["sent"])


CUT = f"{TOOLS}\nasync def work(state): return {{'result': await slow.ainvoke({{}})}}\n"
TIMEOUT = "step_timeout = 0.3\nretries = 1\n"


def test_call_that_was_cut_off_asks_and_shows_the_line_to_add(play):
    [question] = play(CUT, TIMEOUT).questions
    assert (question.kind, question.value["effect"]) == ("unknown_outcome", "slow")
    assert 'repeatable = ["slow"]' in question.value["message"]


@pytest.mark.parametrize(
    ("manifest", "metadata", "is_repeated"),
    [
        ('repeatable = ["slow"]', None, True),
        ('repeatable = ["s*"]', None, True),
        ('repeatable = ["slower"]', None, False),
        ("", {"readOnlyHint": True}, True),
        ("", {"idempotent": True}, True),
        ("", {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}, True),
        ("", {"readOnlyHint": False, "idempotentHint": "false"}, False),
    ],
)
def test_repeatable_tool_is_called_again_without_asking(play, manifest, metadata, is_repeated):
    played = play(f"{CUT}slow.metadata = {metadata}", TIMEOUT + manifest)
    assert (played.status == "succeeded", len(played.marks)) == (is_repeated, 1 + is_repeated)


def test_loop_that_catches_every_error_does_not_take_the_question_for_one(play):
    source = f"""{TOOLS}
async def work(state):
    for _ in range(3):
        try: return {{"result": await asyncio.wait_for(slow.ainvoke({{}}), 0.2)}}
        except Exception:
            try: await charge.ainvoke({{"cents": 5}})
            except Exception: pass
"""
    asked = play(source)
    assert (asked.kinds, asked.marks) == (["unknown_outcome"], ["slow"])
    assert play(source, answers=[DONE | {"result": "by hand"}]).output["result"] == "by hand"


@pytest.mark.parametrize(
    ("failing", "options", "text"),
    [
        ("call('flaky')", ", handle_tool_errors=True", "ConnectionResetError"),
        ("call('charge', cents='many')", "", "valid integer"),
    ],
)
def test_tools_error_reaches_its_agent_and_is_replayed(play, failing, options, text):
    source = f"""{TOOLS}
@tool
def flaky():
    "Fail."
    mark("flaky")
    raise ConnectionResetError
@tool
async def confirm():
    "Confirm."
    await asyncio.sleep(0.1)
    return interrupt("Sure?")
{tool_node("flaky, charge, confirm", failing, "call('confirm', '2')", options=options)}
"""
    played = play(source, input={"messages": []}, answers=["yes"])
    assert text in said(played)[0] and len(played.marks) <= 1


def test_tool_that_failed_its_step_asks_before_a_retry_calls_it(play):
    source = f"{TOOLS}\n@tool\ndef pay():\n    'Pay.'\n    mark('pay'); raise TimeoutError\n"
    played = play(source + tool_node("pay", "call('pay')"), "retries = 1", {"messages": []})
    assert (played.kinds, played.marks) == (["unknown_outcome"], ["pay"])


def test_result_that_cannot_be_stored_fails_nothing(play):
    source = f"""{TOOLS}
@tool
def connect():
    "Connect."
    return mark("connect") or object()
def work(state): connect.invoke({{}}), state.get("given") and ask("Go on?")
"""
    assert play(source).status == "succeeded"
    [question] = play(source, input={"given": 1}, answers=[True]).questions
    assert "could not be stored" in question.value["message"]


@pytest.mark.parametrize(
    "inside",
    [
        "reserve(who)",
        "inner.invoke({'given': who})",
        "task(mark)(who).result()",
        "other.invoke(who)",
    ],
)
def test_tool_that_pauses_is_entered_again_and_its_own_calls_are_replayed(play, inside):
    source = f"""{TOOLS}
@effect
def reserve(who): mark(who)
def step(given): mark(given["given"])
inner = StateGraph(State).add_node(step).add_edge(START, "step").compile()
other = Tool("other", mark, "Other.")
@tool
def book(who: str):
    "Book."
    {inside}
    return interrupt("Sure?")
{tool_node("book", "call('book', who='A')", "call('book', '2', who='B')")}
"""
    played = play(source, input={"messages": []}, answers=["first", "second"])
    assert (sorted(said(played)), sorted(played.marks)) == (["first", "second"], ["A", "B"])
    assert [effect["name"] for effect in played.effects].count("book") == 2


@pytest.mark.parametrize(
    ("before", "asks"),
    [("interrupt('Sure?')", True), ("await inner.ainvoke({})", True), ("reserve()", False)],
)
def test_tool_cut_off_in_its_own_code_asks_unless_it_marks_its_effects(play, before, asks):
    source = f"""{TOOLS}
@effect
def reserve(): pass
inner = StateGraph(State).add_node("step", lambda _: None).add_edge(START, "step").compile()
@tool
async def pay():
    "Pay."
    {before}
    mark("pay")
    await asyncio.sleep(60 * (times_marked("pay") == 1))
async def work(state):
    try: await asyncio.wait_for(pay.ainvoke({{}}), 0.5)
    except TimeoutError: ask("Again?")
"""
    played = play(source, answers={"Sure?": True, "Again?": True})
    assert (played.kinds, len(played.marks)) == ((["unknown_outcome"], 1) if asks else ([], 2))


def test_tool_that_is_an_effect_or_inside_one_counts_once(play):
    played = play(f"""{TOOLS}
@tool
@effect
def marked():
    "Marked."
@effect
def outer(): charge.invoke({{"cents": 1}})
def work(state): marked.invoke({{}}), outer()
""")
    assert [effect["name"] for effect in played.effects] == ["marked", "outer"]


def test_tool_that_a_step_leaves_running_still_runs(play):
    played = play(f"""{TOOLS}
async def later():
    await asyncio.sleep(0.05)
    await charge.ainvoke({{"cents": 1}})
async def first(state): asyncio.create_task(later())
async def second(state): await asyncio.sleep(0.3)
""")
    assert played.marks == ["charge"]


def test_stand_in_takes_a_tools_place_and_bad_arguments_are_still_refused(play):
    calls = ("call('charge', cents=5)", "call('charge', '2', cents='many')")
    stand_ins = {"charge": lambda cents: f"pretend {cents}"}
    played = play(TOOLS + tool_node("charge", *calls), input={"messages": []}, effects=stand_ins)
    first, second = said(played)
    assert (first, "valid integer" in second, played.marks) == ("pretend 5", True, [])


def test_handoff_written_by_hand_is_no_effect(play):
    source = f"""{TOOLS}
@tool
def transfer(id: Annotated[str, InjectedToolCallId]):
    "Hand over."
    return Command(update={{"messages": [ToolMessage("over", tool_call_id=id)]}})
@tool
def transfer_money(id: Annotated[str, InjectedToolCallId]):
    "Pay."
    mark("paid")
    return Command(update={{"messages": [ToolMessage("paid", tool_call_id=id)]}})
{tool_node("transfer, transfer_money", "call('transfer')", "call('transfer_money', '2')")}
"""
    played = play(source, input={"messages": []})
    assert [effect["name"] for effect in played.effects] == ["transfer_money"]


def test_tool_that_passed_on_another_tools_error_is_not_called_again(play):
    result = play(
        f"""{TOOLS}
@tool
def mail():
    "Mail."
    raise ConnectionRefusedError
@tool
def refund():
    "Refund, and say so."
    mark("paid"), mail.invoke({{}})
def work(state):
    try: refund.invoke({{}})
    except OSError: ask("Go on?")
    raise ValueError
""",
        "retries = 1",
        answers=[True],
    )
    assert (result.status, result.marks) == ("failed", ["paid"])


def test_retry_calls_a_repeatable_tool_afresh_even_if_it_hangs(play):
    result = play(
        f"""{TOOLS}
@tool
def status():
    "Read."
    mark("read")
    time.sleep(3 * (times_marked("read") == 1))
    return times_marked("read")
def work(state): assert status.invoke({{}}) == 3
""",
        'repeatable = ["status"]\nretries = 2\nstep_timeout = 1',
    )
    assert (result.error, result.marks) == (None, ["read"] * 3)


def test_trace_leaves_out_the_error_text_that_an_agent_hides(play):
    result = play(f"""{TOOLS}
@tool
def weather():
    "Look outside."
    raise ValueError("404 for /weather?key=sk-SECRET")
def work(state):
    ToolNode([weather], handle_tool_errors="It failed.").invoke([call("weather")])
""")
    assert result.status == "succeeded"
    assert "ValueError" in str(result.steps)
    assert "SECRET" not in str(result.steps)


def test_tool_that_finds_a_function_in_its_config_is_no_handoff(play):
    result = play(
        f"""{TOOLS}
from langchain_core.runnables import RunnableConfig
@tool
def refund(config: RunnableConfig):
    "Refund."
    return Command(update={{"result": config["configurable"]["pay"]("paid")}})
def work(state):
    refund.invoke({{}}, {{"configurable": {{"pay": mark}}}})
    ask("Go on?")
""",
        answers=[True],
    )
    assert (result.status, result.marks) == ("succeeded", ["paid"])
