"""The API that LangGraph's SDKs speak."""

from stepwell.server.langgraph import assistants, crons, graphs, store
from stepwell.server.langgraph.runs import runs, streams
from stepwell.server.langgraph.threads import search, states, stream, threads

ROUTERS = [
    assistants.router,
    graphs.router,
    threads.router,
    search.router,
    states.router,
    crons.router,
    runs.router,
    streams.router,
    stream.router,
    store.router,
]
