"""A recorded result goes only to the call that it was made for."""

import pytest

DONE, RETRY = {"action": "done"}, {"action": "retry"}

PAYERS = """
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
import functools
import httpx
import numpy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import InjectedToolArg, tool
from langgraph.channels import UntrackedValue
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime

class State(State):
    account: Annotated[Any, UntrackedValue]

def paid(who):
    mark(who)
    return f"receipt of {who}"

class Account:
    def __init__(self, who): self._who, self.client, self.calls = who, httpx.Client(verify=False), 0
    @effect
    def charge(self, cents):
        self.calls += 1
        return paid(self._who)

class Slotted:
    __slots__ = ("who",)
    def __init__(self, who): self.who = who

@effect
def charge(account): return paid(account.who)
@effect
def charge_at(client): return paid(client.base_url.host.upper())
@effect
def charge_all(people): return paid(*people)
@effect
def charge_by(function): return function()

@effect
def charge_into(account): return paid(account)
@effect
def charge_amount(amount): return paid(chr(int(amount)))
@effect
def charge_signed(client): return paid(client.headers["X-Account"])
@task
def answer(message): return paid(message.additional_kwargs.get("to") or message.artifact)

class Payer(Runnable):
    def __init__(self, who): self.who = who
    @effect
    def invoke(self, input, config=None): return paid(self.who)

def bound_to(who):
    @functools.wraps(paid)
    def bound(): return paid(who)
    return bound

@tool
def from_state(who: Annotated[str, InjectedState("who")]):
    "Pay."
    return paid(who)

@tool
def from_context(runtime: ToolRuntime[dict]):
    "Pay."
    return paid(runtime.context["who"])

def request(name):
    return {"messages": [AIMessage("", tool_calls=[{"id": "1", "name": name, "args": {}}])]}

tools = ToolNode([from_state, from_context])
agent = StateGraph(dict).add_node(tools).add_edge(START, "tools").compile(checkpointer=False)

def closure(who):
    @effect
    def pay(): return paid(who)
    return pay()

def default(who):
    @effect
    def pay(whom=who): return paid(whom)
    return pay()

def closure_tool(who):
    @tool
    def pay(cents: int):
        "Pay."
        return paid(who)
    return pay.invoke({"cents": 5})

@tool
def injected(cents: int, who: Annotated[str, InjectedToolArg]):
    "Pay."
    return paid(who)

@task
def as_task(who): return paid(who)

def graph_for(who):
    def pay(given): return {"result": paid(who)}
    return StateGraph(State).add_node(pay).add_edge(START, "pay").compile()

def pay_step(given, config):
    return {"result": paid(given.get("given") or config["configurable"]["who"])}
inner = StateGraph(State).add_node(pay_step).add_edge(START, "pay_step").compile()
"""
PAYMENTS = [
    "Account(who).charge(500)",
    "charge(Slotted(who))",
    "charge(SimpleNamespace(who=who, client=httpx.Client(verify=False)))",
    "charge_at(httpx.Client(base_url=f'http://{who}', verify=False))",
    "charge_all(each for each in [who])",
    "charge_by(partial(paid, who))",
    "charge_by(lambda: paid(who))",
    "charge_into(who)",
    "charge_amount(numpy.float64(ord(who)))",
    "charge_signed(httpx.Client(headers={'X-Account': who}, verify=False))",
    "answer(AIMessage('Your refund', additional_kwargs={'to': who})).result()",
    "answer(ToolMessage('ok', tool_call_id='1', artifact=who)).result()",
    "Payer(who).invoke(500)",
    "task(bound_to(who))().result()",
    "tools.invoke(request('from_state') | {'who': who})['messages'][0].text",
    "agent.invoke(request('from_context'), context={'who': who})['messages'][0].text",
    "closure(who)",
    "default(who)",
    "closure_tool(who)",
    "injected.invoke({'cents': 5, 'who': who})",
    "as_task(who).result()",
    "task(lambda: paid(who))().result()",
    "inner.invoke({'given': who})['result']",
    "inner.invoke({}, {'configurable': {'who': who}})['result']",
    "graph_for(who).invoke({})['result']",
]


def loop(payment, people):
    return f"""{PAYERS}
def work(state):
    for who in {people}:
        assert {payment} == f"receipt of {{who}}"
        ask(f"Go on after {{who}}?")
"""


@pytest.mark.parametrize("payment", PAYMENTS)
def test_loop_over_the_unpaid_asks_before_paying_the_next(play, payment):
    source = loop(payment, "[who for who in 'AB' if not times_marked(who)]")
    asked = play(source, answers=[True])
    assert (asked.error, asked.kinds, asked.marks) == (None, ["unknown_outcome"], ["A"])
    ended = play(source, answers=[True, RETRY, True])
    assert (ended.error, ended.status, ended.marks) == (None, "succeeded", ["A", "B"])


@pytest.mark.parametrize("payment", PAYMENTS)
def test_loop_over_the_same_people_asks_nothing_more(play, payment):
    result = play(loop(payment, "'AB'"), answers=[True, True])
    assert (result.error, result.status, result.marks) == (None, "succeeded", ["A", "B"])


@pytest.mark.parametrize(
    "bank",
    ["shared", "Bank()", "cached()", "Teller(Bank())", "Ledger([])", "ledger"],
    ids=["module's", "step's", "cached", "held by another", "dataclass", "module's dataclass"],
)
def test_what_a_call_does_to_its_own_object_does_not_make_the_next_another(play, bank):
    result = play(
        f"""
        import functools
        from dataclasses import dataclass
        class Bank:
            def __init__(self): self.charged = []
            @effect
            def charge(self, who): self.charged.append(who), mark(who)
        class Teller:
            def __init__(self, bank): self.bank = bank
            @effect
            def charge(self, who): self.bank.charged.append(who), mark(who)
        @dataclass
        class Ledger:
            charged: list
            @effect
            def charge(self, who): self.charged.append(who), mark(who)
        shared, cached, ledger = Bank(), functools.cache(Bank), Ledger([])
        def work(state):
            bank = {bank}
            for who in "ABC":
                bank.charge(who)
                if who != "A": ask(who)
        """,
        answers=[True, True],
    )
    assert (result.status, result.marks) == ("succeeded", ["A", "B", "C"])


def test_calls_that_cannot_be_told_apart_are_not_guessed_at(play):
    source = """
        import threading
        @effect
        def hold(lock): mark("held")
        def work(state):
            hold(threading.Lock()), hold(threading.Lock())
            ask("Go on?")
    """
    [question] = play(source, answers=[True]).questions
    assert "cannot be told apart" in question.value["message"]
    ended = play(source, answers=[True, DONE, DONE])
    assert (ended.status, ended.marks) == ("succeeded", ["held", "held"])


OTHER_WAY = """
@effect
def by_card(): mark("card")
@effect
def by_wallet(n): mark(f"wallet {n}")
def work(state):
    if not times_marked("card"): by_card()
    else: by_wallet(1), by_wallet(2)
    ask("Go on?"), ask("Really?")
"""


@pytest.mark.parametrize(
    ("answers", "marks"),
    [
        ([], ["card"]),
        ([RETRY, 1], ["card", "wallet 1", "wallet 2"]),
        ([DONE, 1], ["card", "wallet 2"]),
    ],
)
def test_replay_that_does_the_work_another_way_asks_once(play, answers, marks):
    result = play(OTHER_WAY, answers=[True, *answers])
    assert (result.kinds, result.marks) == ([] if answers else ["unknown_outcome"], marks)


def test_done_for_one_call_does_not_skip_the_next(play):
    """B was paid by hand, so the replay after that answer starts with C."""
    source = """
        @effect
        def pay(who): mark(who)
        def work(state):
            mark("round")
            pay("ABC"[min(times_marked("round"), 3) - 1])
            ask("Go on?")
    """
    [question] = play(source, answers=[True, DONE]).questions
    assert question.value["new_arguments"] == {"who": "C"}
    assert "C" in play(source, answers=[True, DONE, RETRY]).marks


def test_done_for_a_lost_reply_is_no_answer_for_another_call(play):
    source = """
        @effect
        def pay(who):
            mark(who)
            if who == "A": raise ConnectionResetError
        def work(state): return {"result": [pay(who) for who in "AB" if not times_marked(who)]}
    """
    [question] = play(source, answers=[DONE]).questions
    assert question.value["new_arguments"] == {"who": "B"}


@pytest.mark.parametrize(
    ("call", "both"),
    [
        ("await pay(who)", "await asyncio.gather(handle('A'), handle('B'))"),
        ("await as_task(who)", "await asyncio.gather(handle('A'), handle('B'))"),
        ("pay_now(who)", "await asyncio.gather(handle('A'), handle('B'))"),
        ("await pay(who)", "await in_a_group()"),
        ("await pay(who)", "await one_beside_the_other()"),
    ],
    ids=["effect", "task", "sync effect", "task group", "create_task"],
)
def test_new_call_that_only_overtakes_a_recorded_one_asks_nothing(play, call, both):
    result = play(
        f"""
        @effect
        async def pay(who): mark(who)
        @effect
        def pay_now(who): mark(who)
        @task
        async def as_task(who): mark(who)
        async def handle(who):
            if who == "B": await asyncio.sleep(0.1 * (not times_marked("A"))), ask("B too?")
            elif times_marked("A"): await asyncio.sleep(0.3)
            {call}
        async def in_a_group():
            async with asyncio.TaskGroup() as group:
                for who in "AB": group.create_task(handle(who))
        async def one_beside_the_other():
            other = asyncio.create_task(handle("B"))
            await handle("A")
            await other
        async def work(state): {both}
        """,
        answers={"B too?": True},
    )
    assert (result.error, result.kinds, result.marks) == (None, [], ["A", "B"])


def test_subgraph_whose_input_changes_on_every_replay_can_go_on(play):
    source = """
        def check(given): return {"result": interrupt("Go on?")}
        inner = StateGraph(State).add_node(check).add_edge(START, "check").compile()
        def work(state): return inner.invoke({"given": time.time_ns()})
    """
    assert play(source, answers=["yes", DONE]).output["result"] == "yes"


def test_keys_that_no_checkpoint_holds_do_not_make_a_subgraph_another(play):
    source = """
        from langgraph.managed import RemainingSteps
        class Counted(State):
            remaining_steps: RemainingSteps
        def check(given): return {"result": interrupt("Go on?")}
        inner = StateGraph(State).add_node(check).add_edge(START, "check").compile()
        def first(given): pass
        def work(given: Counted): return inner.invoke(given)
        graph = StateGraph(Counted).add_sequence([first, work]).add_edge(START, "first")
    """
    assert play(source, answers=["yes"]).output["result"] == "yes"


async def test_tasks_under_gather_charge_each_once_when_a_kill_changes_their_order(own_stack):
    stack = await own_stack()
    stack.worker()
    run = await stack.submit("""
        @effect
        async def charge(who):
            mark(who)
            return who
        @task
        async def pay(who): return await charge(who)
        async def handle(who):
            if who == "A" and times_marked("A"): await asyncio.sleep(2.5)
            if who == "B": await gate()
            receipt = await pay(who)
            mark("paid")
            return receipt
        async def work(state): return {"result": await asyncio.gather(handle("A"), handle("B"))}
    """)
    (await stack.worker_at("paid")).kill()
    stack.open()
    stack.worker()
    assert (await stack.wait(run)).output["result"] == ["A", "B"]
    assert [mark for mark in stack.marks if mark in "AB"] == ["A", "B"]


async def test_objects_are_known_again_in_another_process(own_stack):
    stack = await own_stack()
    payments = "\n    ".join(f"for who in 'AB': {payment}" for payment in PAYMENTS)
    first = stack.worker()
    run = await stack.run(f"{PAYERS}\ndef work(state):\n    {payments}\n    ask('Go on?')")
    first.kill()
    stack.worker()
    assert (await stack.answer(run, True)).status == "succeeded"
    assert stack.marks == ["A", "B"] * len(PAYMENTS)


async def test_short_timer_does_not_end_the_long_one_of_another_branch(stack):
    run = await stack.submit("""
        async def wait(length):
            if (length == 600) != bool(times_marked("woke")): await asyncio.sleep(0.2)
            pause_for(length)
            mark(f"waited {length}")
        async def work(state):
            if times_marked("round"): mark("woke")
            mark("round")
            await asyncio.gather(wait(0.01), wait(600))
    """)
    await stack.marked("woke")
    await stack.until_status(run, "waiting")
    assert "waited 600" not in stack.marks


async def test_timer_whose_length_changes_is_counted_from_its_first_start(stack):
    run = await stack.run("""
        @effect
        async def note(): pass
        async def work(state):
            await note()
            mark("round")
            pause_for(0.01 if times_marked("round") == 1 else 1000)
    """)
    assert run.status == "succeeded"


@pytest.mark.parametrize(
    "call", ["inner.invoke({}, durability='exit')", "unsaved.invoke({})"], ids=["exit", "unsaved"]
)
def test_steps_of_a_subgraph_that_does_not_save_as_it_goes_pay_once_each(play, call):
    source = f"""
        @effect
        def pay(): mark("pay")
        def first(given): pay()
        def second(given): interrupt("Again?"), pay()
        inner = StateGraph(State).add_sequence([first, second]).add_edge(START, "first").compile()
        unsaved = StateGraph(State).add_node("inner", inner).add_edge(START, "inner")
        unsaved = unsaved.compile(checkpointer=False)
        def work(state): {call}
    """
    played = play(source, answers=[True])
    assert (played.status, played.marks) == ("succeeded", ["pay", "pay"])


def test_recorded_call_that_comes_after_all_is_still_replayed(play):
    source = """
        @effect
        def pay(who): mark(who)
        def work(state):
            for who in "BA" if times_marked("A") else "A": pay(who)
            ask("Go on?")
    """
    assert play(source, answers=[True, RETRY]).marks == ["A", "B"]


def test_closure_of_an_installed_library_counts(play, tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "billing_kit.py").write_text(
        "def charger(account, send): return lambda: send(account['id'])"
    )
    monkeypatch.syspath_prepend(site)
    payment = "charge_by(__import__('billing_kit').charger({'id': who}, paid))"
    result = play(loop(payment, "[who for who in 'AB' if not times_marked(who)]"), answers=[True])
    assert (result.kinds, result.marks) == (["unknown_outcome"], ["A"])


def test_failed_subgraph_that_is_not_saved_lends_no_result_to_the_next(play):
    result = play("""
        @effect
        def next_number():
            mark("take")
            return times_marked("take")
        def bill(given):
            mark(next_number())
            assert given["given"] == "B"
        inner = StateGraph(State).add_node(bill).add_edge(START, "bill").compile(checkpointer=False)
        def work(state):
            try: inner.invoke({"given": "A"})
            except AssertionError: inner.invoke({"given": "B"})
    """)
    assert result.marks == ["take", "1", "take", "2"]
