"""An ordinary conversation, whose every reply is a kilobyte of random text."""

import secrets

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph


async def reply(state: MessagesState):
    return {"messages": [AIMessage(secrets.token_hex(512))]}


graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
