"""The API that LangGraph's SDKs speak."""

from stepwell.server.langgraph import (
    assistants,
    crons,
    graphs,
    states,
    store,
    thread_search,
    threads,
)

ROUTERS = [
    assistants.router,
    graphs.router,
    threads.router,
    thread_search.router,
    states.router,
    crons.router,
    store.router,
]
