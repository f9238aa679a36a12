"""Pay an expense claim. Use when someone wants money back for something bought for work."""

from pathlib import Path
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from stepwell import NotFoundError, ask, effect, recall, remember, retrieve

APPROVAL_ABOVE = 100


class Claim(TypedDict):
    item: str
    euros: float


class State(Claim):
    """State: what this run knows so far. It is saved after every step."""

    policy: str
    earlier: list[str]
    paid: bool


@effect  # The call is journaled, so a step that runs again after a crash does not pay again.
def pay(item: str, euros: float) -> None:
    with Path("payments.log").open("a", encoding="utf-8") as log:
        print(f"{euros} euros for {item}", file=log)


async def read_policy(state: State) -> dict[str, Any]:
    """Knowledge: what the documents say."""
    try:
        passages = await retrieve("handbook", state["item"], k=1)
    except NotFoundError:
        return {"policy": "None yet. Run: stepwell knowledge ingest handbook --collection handbook"}
    return {"policy": "\n".join(passage.text for passage in passages)}


async def read_history(state: State) -> dict[str, Any]:
    """Memory: what earlier runs kept about this user."""
    return {"earlier": [memory.text for memory in await recall(state["item"], k=3)]}


async def settle(state: State) -> dict[str, Any]:
    claim = f"{state['euros']} euros for {state['item']}"
    question = {"question": f"Pay {claim}?", "policy": state["policy"], "earlier": state["earlier"]}
    # While the run waits for an answer, it holds no worker.
    if state["euros"] > APPROVAL_ABOVE and not ask(question, schema=bool):
        return {"paid": False}
    pay(state["item"], state["euros"])
    await remember(f"Was paid {claim}", kind="episode")
    return {"paid": True}


graph = (
    StateGraph(State, input_schema=Claim)
    .add_sequence([read_policy, read_history, settle])
    .add_edge(START, "read_policy")
)
