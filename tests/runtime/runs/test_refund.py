"""The example that defines the public surface, with nothing left out or changed."""

from tests.support.skill_folders import write

GRAPH = '''"""Refund an order once a person agrees."""
from datetime import timedelta
from typing import TypedDict
from langgraph.graph import START, StateGraph
from stepwell import Memory, Passage, ask, effect, effect_key, recall_node, remember, retrieve_node
from . import payments

class Result(TypedDict):
    receipt: str | None

class State(Result):
    order: str
    policy: list[Passage]
    known: list[Memory]

@effect(idempotent=True)
async def pay_back(order: str) -> str:
    return await payments.refund(order, idempotency_key=effect_key())

async def refund(state: State) -> Result:
    if not ask(f"Refund {state['order']}?", schema=bool, timeout=timedelta(days=2), default=False):
        return {"receipt": None}
    receipt = await pay_back(state["order"])
    await remember(f"Order {state['order']} was refunded", kind="episode")
    return {"receipt": receipt}

graph = StateGraph(State, output_schema=Result).add_sequence([
    ("read_policy", retrieve_node("policies", query="refund window", into="policy")),
    ("read_history", recall_node(query=lambda state: f"order {state['order']}", into="known")),
    refund,
]).add_edge(START, "read_policy")
'''

PAYMENTS = """
from tests.support.probe import mark

async def refund(order, *, idempotency_key):
    mark(idempotency_key)
    return f"receipt-{order}"
"""


async def test_refund_asks_pays_once_and_remembers(stack, tmp_path):
    app = stack.app
    grants = 'memory = "write"\nknowledge = ["policies"]'
    write(tmp_path / "refund", {"graph.py": GRAPH, "payments.py": PAYMENTS, "skill.toml": grants})
    write(tmp_path / "docs", {"refunds.md": "# Refunds\n\nThe refund window is 30 days."})
    await app.skills.publish(tmp_path / "refund")
    await app.knowledge.ingest(tmp_path / "docs", collection="policies")
    await app.memory.remember("Order A1 arrived broken", user="u1")

    run = await stack.wait(await app.runs.submit("refund", {"order": "A1"}, user="u1"))
    assert (run.waiting_on, run.questions[0].value, stack.marks) == ("person", "Refund A1?", [])
    run = await stack.answer(run, True, question=run.questions[0].id)

    assert (run.status, run.output, len(stack.marks)) == ("succeeded", {"receipt": "receipt-A1"}, 1)
    policy, history, *_ = (await app.runs.trace(run.id)).steps
    assert policy.passages[0]["source"] == "refunds.md"
    assert history.memories[0]["text"] == "Order A1 arrived broken"
    episodes = await app.memory.list(user="u1", kind="episode")
    assert [memory.text for memory in episodes] == ["Order A1 was refunded"]
