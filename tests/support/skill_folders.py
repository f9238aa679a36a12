"""Skill folders for tests."""

from textwrap import dedent


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return root


def graph_source(answer="1", prelude=""):
    """A graph of one step, which sets `answer` to the given expression."""
    return f'''"""Answer a question."""
{prelude}
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    question: str
    answer: object

def reply(state):
    return {{"answer": {answer}}}

graph = StateGraph(State).add_node(reply).add_edge(START, "reply")
'''


def document(name, description="Use when a test needs a skill.", body="Do it.", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}\n"
