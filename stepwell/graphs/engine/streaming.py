"""Passing on what LangGraph streams, at the moment that it does and so in its own order."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.channels import AnyValue, EphemeralValue, Topic
from langgraph.config import get_config

from stepwell.config import limits
from stepwell.core.errors import SkillError, describe
from stepwell.core.json.plain import strictly_plain
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.host import Chunks
from stepwell.graphs.journal.attempt import active
from stepwell.graphs.private_api import names, streams


class Streaming:
    """The graph takes it for the stream of a parent graph. With no `chunks` it asks for nothing."""

    def __init__(self, graph: CompiledGraph, chunks: Chunks | None) -> None:
        self.recorded = chunks.modes if chunks else frozenset[str]()
        self.modes = self.recorded | {"values"} if _has_fleeting_output(graph) else self.recorded
        """What LangGraph sends here."""
        self.last_values: Any = None
        """What `invoke` would return, if `modes` has "values"."""
        self._graph, self._chunks = graph, chunks

    def __call__(self, chunk: tuple[tuple[str, ...], str, Any]) -> None:
        namespace, mode, data = chunk
        if mode == "values" and not namespace:
            self.last_values = data
        chunks = self._chunks
        if not (chunks and mode in self.recorded and (chunks.subgraphs or not namespace)):
            return
        # A reader is told of a question once it can be answered, and of a timer never.
        if mode in ("values", "updates") and isinstance(data, dict) and names.INTERRUPT in data:
            return
        if mode == "tasks" and isinstance(data.get("error"), BaseException):
            data = data | {"error": describe(data["error"])}
        if attempt := active.get():
            attempt.has_trace = True  # A step that has finished is not replayed.
        chunks.write(namespace, mode, data, attempt.step.id if attempt else None)

    def callbacks(self) -> list[BaseCallbackHandler]:
        subgraphs = bool(self._chunks and self._chunks.subgraphs)
        return streams.handlers(self, self.modes, subgraphs=subgraphs)

    def write_custom(self, chunk: object) -> None:
        attempt = active.get()
        if attempt is None:
            raise SkillError("The stream writer works only inside a step.")
        if attempt.is_open:
            value = strictly_plain(chunk, "The event", limits.EVENT_BYTES)
            attempt.emit("custom", value=value)
            if "custom" in self.modes:
                *namespace, _ = get_config()["configurable"]["checkpoint_ns"].split("|")
                self((tuple(namespace), "custom", value))

    def note_pause(self, values: Any) -> None:
        keys = self._graph.output_channels
        if self._chunks:
            self._chunks.note_pause(values, None if isinstance(keys, str) else list(keys))

    async def run(self, input: Any, config: RunnableConfig, **options: Any) -> None:
        """The graph's own stream is asked for nothing, since every chunk comes to `__call__`."""
        if "events" in self.modes:
            async for event in self._graph.astream_events(
                input, config, version="v2", stream_mode=[], **options
            ):
                self(((), "events", event))
        else:
            async for _ in self._graph.astream(input, config, stream_mode=[], **options):
                pass


def _has_fleeting_output(graph: CompiledGraph) -> bool:
    """Such a value is gone from the state one step later, and `invoke` may still return it."""
    keys = graph.output_channels
    return any(
        isinstance(graph.channels.get(key), AnyValue | EphemeralValue | Topic)
        for key in ([keys] if isinstance(keys, str) else keys)
    )
