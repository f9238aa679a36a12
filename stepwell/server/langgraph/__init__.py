"""The API that LangGraph's SDKs speak."""

from stepwell.server.langgraph import assistants, crons, store
from stepwell.server.langgraph.runs import runs, streams
from stepwell.server.langgraph.threads import states, threads

ROUTERS = [each.router for each in (assistants, threads, states, crons, runs, streams)]
ROUTERS += [streams.thread_router, store.router]
