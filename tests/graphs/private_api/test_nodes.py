"""A node that is called without its chain must not be able to tell. The model is scripted."""

from typing import TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.pregel import _retry, _runner

from stepwell.graphs.engine.patches import install_patches
from stepwell.graphs.private_api.tasks import Task


class State(TypedDict):
    seen: list


class Listener(BaseCallbackHandler):
    run_inline = True

    def __init__(self, *, hears_chains):
        self.hears_chains, self.chains, self.models = hears_chains, [], []

    @property
    def ignore_chain(self):
        return not self.hears_chains

    def on_chain_start(self, *_, name, **details):
        self.chains.append(name)

    def on_chat_model_start(self, *_, name, tags, metadata, **details):
        self.models.append((name, "mine" in tags, metadata["langgraph_node"], metadata["own"]))


async def look(state, config):
    await GenericFakeChatModel(messages=iter(["hello"])).ainvoke("hi")
    assert get_config()["configurable"] is config["configurable"]
    return {"seen": [sorted(config), sorted(config["metadata"]), config["tags"]]}


async def observe(listener):
    builder = StateGraph(State).add_node(look, metadata={"own": 1}).add_edge(START, "look")
    return await builder.compile().ainvoke(
        {"seen": []}, {"callbacks": [listener], "tags": ["mine"]}
    )


@pytest.mark.parametrize("hears_chains", [False, True])
async def test_node_and_callbacks_see_what_langgraph_shows_them(monkeypatch, hears_chains):
    async def as_in_a_run(task, policies, stream, configurable):
        supervised = Task(task, None, configurable, ())
        return await supervised.aretry(supervised.ainvoke, ())

    install_patches()
    langgraphs, ours = Listener(hears_chains=hears_chains), Listener(hears_chains=hears_chains)
    monkeypatch.setattr(_runner, "arun_with_retry", _retry.arun_with_retry)
    expected = await observe(langgraphs)
    monkeypatch.setattr(_runner, "arun_with_retry", as_in_a_run)

    assert await observe(ours) == expected
    assert (ours.chains, ours.models) == (langgraphs.chains, langgraphs.models)
    assert ours.models == [(None, True, "look", 1)]
    assert ("look" in ours.chains) == hears_chains
