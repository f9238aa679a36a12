"""Repeat what was said, and keep count."""

from datetime import date
from decimal import Decimal
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from pydantic import BaseModel


class Tab(BaseModel):
    turns: int = 0
    owed: Decimal = Decimal(0)
    opened: date = date(2020, 2, 29)

    def after_turn(self) -> "Tab":
        return Tab(turns=self.turns + 1, owed=self.owed + Decimal("0.10"), opened=self.opened)


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    tab: Tab


def reply(state: State):
    heard = AIMessage(f"You said: {state['messages'][-1].content}")
    return {"messages": [heard], "tab": state.get("tab", Tab()).after_turn()}


graph = StateGraph(State).add_node(reply).add_edge(START, "reply")
