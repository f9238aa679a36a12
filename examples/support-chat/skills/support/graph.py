"""Answer a customer's question from the help articles, with sources."""

import re
from typing import Any

from langchain_core.messages import SystemMessage, trim_messages
from langgraph.graph import START, MessagesState, StateGraph

from stepwell import (
    Memory,
    Passage,
    build_context,
    chat_model,
    recall_node,
    remember_turns,
    retrieve_node,
)

RULES = (
    "You answer for a bicycle shop. Use only the context below, and cite it as [n]. "
    "If it does not hold the answer, say that you do not know."
)


class Chat(MessagesState):
    sources: dict[str, str]


class State(Chat):
    articles: list[Passage]
    known: list[Memory]


def question(state: State) -> str:
    return state["messages"][-1].text


async def answer(state: State) -> dict[str, Any]:
    context = build_context(passages=state["articles"], memories=state["known"], budget=2000)
    recent = trim_messages(state["messages"], max_tokens=9, token_counter=len, start_on="human")
    reply = await chat_model().ainvoke([SystemMessage(f"{RULES}\n\n{context}"), *recent])
    # A number that the model made up names no source.
    cited = re.findall(r"\[(\d+)\]", reply.text)
    sources = {
        str(number): item.source if isinstance(item, Passage) else "an earlier conversation"
        for number, item in context.citations.items()
        if str(number) in cited
    }
    return {"messages": [reply], "sources": sources}


async def keep(state: State) -> None:
    # Only the customer's words: a reply may quote an article that they later lose the right to.
    await remember_turns([{"speaker": "customer", "text": state["messages"][-2].text}])


# Whose memories and which articles these find is the run's business: see --user and --group.
graph = StateGraph(State, input_schema=MessagesState, output_schema=Chat)
graph.add_node("search", retrieve_node("help", query=question, into="articles", k=3))
graph.add_node("recall", recall_node(query=question, into="known", k=3))
graph.add_sequence([answer, keep])
graph.add_edge(START, "search").add_edge(START, "recall").add_edge(["search", "recall"], "answer")
