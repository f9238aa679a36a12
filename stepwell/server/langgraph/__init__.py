"""The API that LangGraph's SDKs speak."""

from stepwell.server.langgraph import (
    assistants,
    crons,
    graphs,
    run_streams,
    runs,
    states,
    store,
    thread_search,
    thread_stream,
    threads,
)

ROUTERS = [
    assistants.router,
    graphs.router,
    threads.router,
    thread_search.router,
    states.router,
    crons.router,
    runs.router,
    run_streams.router,
    thread_stream.router,
    store.router,
]
