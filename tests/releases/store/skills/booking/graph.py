"""Book a room once a person agrees. It is one step, so only its journal holds what it has done."""

import uuid
from pathlib import Path
from typing import TypedDict

from langchain_core.language_models import SimpleChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    guest: str
    booking: str


def call_hotel(action: str) -> str:
    """Each call leaves a line in the worker's folder, and gives what no other call would."""
    with Path("hotel.log").open("a") as log:
        log.write(f"{action}\n")
    return f"{action}-{uuid.uuid4()}"


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *args, **options) -> str:
        return call_hotel("suggest")


@tool
def reserve(room: str) -> str:
    """Keep a room free."""
    return call_hotel("reserve")


@tool
def confirm(room: str, reservation: str) -> str:
    """Book a reserved room."""
    offer = f"{room} under {reservation}"
    answer = interrupt(f"Book {offer}?")
    call_hotel("book")
    return f"{offer}: {answer}"


def book(state: State):
    room = Scripted().invoke(f"Suggest a room for {state['guest']}.").content
    reservation = reserve.invoke({"room": room})
    return {"booking": confirm.invoke({"room": room, "reservation": reservation})}


graph = StateGraph(State).add_node(book).add_edge(START, "book")
