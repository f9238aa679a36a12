"""What Stepwell assumes of LangGraph and LangChain, and the check that the installed ones agree.

A hook that was renamed, or is no longer called, would turn the guarantees off without an error.
"""

import inspect
import pkgutil
from collections.abc import Iterator
from importlib.metadata import distributions
from typing import Any

from stepwell.core.errors import StepwellError
from stepwell.graphs.private_api import names

TESTED = {
    "langchain-core": "1.9.6",
    "langgraph": "1.3.6",
    "langgraph-checkpoint": "4.4.2",
    "langgraph-prebuilt": "1.2.0",
}

_CONFIG = "langgraph._internal._config:"
_EXECUTOR = "langgraph.pregel._executor:"
_LOOP = "langgraph.pregel._loop:"
_MESSAGES = "langgraph.pregel._messages:"
_MODEL = "langchain_core.language_models:BaseChatModel."
_PREGEL = "langgraph.pregel:Pregel."
_RUNNER = "langgraph.pregel._runner:"
_SERDE = "langgraph.checkpoint.serde.types:"
_TOOLS = "langchain_core.tools.base:"
_RUN = "(self, tool_input, verbose, start_color, color, callbacks, *, config, tool_call_id, ...)"

SIGNATURES = {
    f"{_RUNNER}run_with_retry": "(task, retry_policy, configurable)",
    f"{_RUNNER}arun_with_retry": "async (task, retry_policy, stream, configurable)",
    f"{_RUNNER}PregelRunner.atick": "async (self, tasks, *, schedule_task, ...)",
    f"{_RUNNER}FuturesDict.on_done": "(self, task, fut)",
    f"{_EXECUTOR}run_coroutine_threadsafe": "(coro, loop, *, lazy, ...)",
    f"{_LOOP}prepare_next_tasks": (
        "(checkpoint, pending_writes, processes, channels, managed, config, step, stop, *, "
        "for_execution, ...)"
    ),
    f"{_LOOP}PregelLoop._first": "(self, *, input_keys, updated_channels)",
    f"{_LOOP}PregelLoop._put_checkpoint": "(self, metadata)",
    f"{_LOOP}PregelLoop.tick": "(self)",
    f"{_LOOP}PregelLoop.put_writes": "(self, task_id, writes, *, cached)",
    f"{_LOOP}PregelLoop.output_writes": "(self, task_id, writes, *, cached)",
    f"{_LOOP}SyncPregelLoop.accept_push": "(self, task, write_idx, call)",
    f"{_LOOP}AsyncPregelLoop.aaccept_push": "async (self, task, write_idx, call)",
    f"{_PREGEL}stream": "(self, input, config, *, context, durability, ...)",
    f"{_PREGEL}astream": "async (self, input, config, *, context, durability, ...)",
    f"{_PREGEL}_aprepare_state_snapshot": "async (self, config, saved, *, saver, ...)",
    f"{_CONFIG}ensure_config": "(*configs)",
    f"{_CONFIG}patch_config": "(config, *, callbacks, ...)",
    f"{_CONFIG}patch_configurable": "(config, patch, ...)",
    f"{_CONFIG}recast_checkpoint_ns": "(ns, ...)",
    f"{_MESSAGES}StreamMessagesHandler": "(stream, subgraphs, ...)",
    f"{_MESSAGES}ensure_message_ids": "(channels, writes, ...)",
    f"{_MESSAGES}graph_namespace": "(metadata, ...)",
    "langgraph.pregel._tools:StreamToolCallHandler": "(stream, subgraphs, ...)",
    "langgraph.types:_interrupt_id": "(ns, answered)",
    "langgraph.types:Command._update_as_tuples": "(self)",
    f"{_SERDE}_DeltaSnapshot": "(value)",
    f"{_SERDE}_Transcript": "(transcript_id, entries, has_later_entries)",
    f"{_SERDE}_TranscriptEntry": "(seq, message_id, value, search_text)",
    f"{_SERDE}_TranscriptRef": "(transcript_id, head)",
    f"{_SERDE}_TranscriptWrite": (
        "(transcript_id, base, head, entries, parent_transcript_id, fork_seq)"
    ),
    f"{_TOOLS}BaseTool.__init__": "(self, ...)",
    f"{_TOOLS}BaseTool.run": _RUN,
    f"{_TOOLS}BaseTool.arun": f"async {_RUN}",
    f"{_TOOLS}BaseTool._filter_injected_args": "(self, tool_input, ...)",
    f"{_TOOLS}BaseTool._to_args_and_kwargs": "(self, tool_input, tool_call_id, ...)",
    f"{_TOOLS}_format_output": "(content, artifact, tool_call_id, name, status, ...)",
    f"{_TOOLS}_handle_tool_error": "(e, *, flag, ...)",
    f"{_MODEL}generate": "(self, messages, stop, callbacks, ...)",
    f"{_MODEL}agenerate": "async (self, messages, stop, callbacks, ...)",
    f"{_MODEL}stream": "(self, input, config, ...)",
    f"{_MODEL}astream": "async (self, input, config, ...)",
    f"{_MODEL}_should_stream": "(self, *, async_api, ...)",
    "langchain_core.callbacks.manager:AsyncCallbackManagerForLLMRun.on_llm_new_token": (
        "async (self, token, *, chunk, ...)"
    ),
}
"""Of what we patch or call. `...` stands for any further keyword arguments."""

USES = {
    f"{_RUNNER}PregelRunner.tick": "run_with_retry schedule_task",
    f"{_RUNNER}PregelRunner.atick": "arun_with_retry schedule_task",
    f"{_RUNNER}arun_with_retry": "patch_execution_info node_first_attempt_time",
    f"{_RUNNER}FuturesDict.on_done": "failed lock",
    f"{_RUNNER}_call": "run_with_retry schedule_task",
    f"{_RUNNER}_acall": "schedule_task",
    f"{_RUNNER}_acall_impl": "arun_with_retry schedule_task",
    f"{_EXECUTOR}AsyncBackgroundExecutor.submit": "run_coroutine_threadsafe",
    f"{_LOOP}PregelLoop": (
        "cache channels checkpoint checkpoint_metadata checkpoint_pending_writes checkpointer "
        "config control durability input interrupt_after interrupt_before is_nested managed nodes "
        "output prev_checkpoint_config specs status step stream subgraph_counter tasks"
    ),
    f"{_LOOP}PregelLoop.tick": "done interrupt_before",
    f"{_LOOP}PregelLoop.put_writes": "checkpoint_pending_writes output_writes",
    f"{_LOOP}PregelLoop.after_tick": "_put_checkpoint interrupt_after",
    f"{_LOOP}PregelLoop._put_checkpoint": "_put_checkpoint_fut counters_since_delta_snapshot",
    f"{_LOOP}SyncPregelLoop.__enter__": "_first",
    f"{_LOOP}AsyncPregelLoop.__aenter__": "_first",
    f"{_PREGEL}invoke": "stream",
    f"{_PREGEL}ainvoke": "astream",
    "langgraph._internal._runnable:RunnableSeq": "steps",
    "langgraph._internal._scratchpad:PregelScratchpad": "interrupt_counter resume subgraph_counter",
    "langgraph.types:interrupt": "adapter interrupt_counter response_schema resume value",
    "langgraph.types:PregelExecutableTask": (
        "cache_key config id input name path proc retry_policy timeout writers writes"
    ),
    "langgraph.prebuilt:ToolNode": "_wrap_tool_call _awrap_tool_call",
    "langgraph.prebuilt.tool_node:_configs_for_tool_calls": names.TOOL_CALL_ID,
    "langchain_core.tracers._streaming:_StreamingCallbackHandler": (
        "tap_output_aiter tap_output_iter"
    ),
    f"{_TOOLS}BaseTool.invoke": "run",
    f"{_TOOLS}BaseTool.ainvoke": "arun",
    f"{_MODEL}generate_prompt": "generate",
    f"{_MODEL}agenerate_prompt": "agenerate",
}
"""The attributes that a class must have, and the hooks, variables and keys that a function uses."""


def check() -> None:
    """Refuse a LangGraph or a LangChain that differs in anything that we rely on."""
    if found := list(_differences()):
        present = (each for package in TESTED for each in distributions(name=package))
        installed = ", ".join(f"{each.name} {each.version}" for each in present)
        pins = " ".join(f"{package}=={tested}" for package, tested in TESTED.items())
        raise StepwellError(
            f"Stepwell cannot keep its guarantees on the installed LangGraph ({installed}): "
            f"{'; '.join(found[:5])}.",
            f"Run  pip install {pins}  or upgrade Stepwell.",
        )


def _differences() -> Iterator[str]:
    if names.import_error:
        yield str(names.import_error).partition(" (")[0]
    for path in SIGNATURES | USES:
        name = path.replace(":", ".")
        try:
            found = inspect.unwrap(pkgutil.resolve_name(path))
        except (ImportError, AttributeError):
            yield f"{name} is gone"
            continue
        expected = SIGNATURES.get(path)
        if expected and (actual := _signature(found, expected)) != expected:
            yield f"{name} is {actual}, and should be {expected}"
        if path in USES and (missing := set(USES[path].split()) - _words_in(found)):
            yield f"{name} no longer has {', '.join(sorted(missing))}"


def _signature(function: Any, expected: str) -> str:
    """In the notation of `SIGNATURES`."""
    if not callable(function):
        return "not callable"
    named, is_open = expected.strip("()").split(", "), expected.endswith("...)")
    kept = [
        each.replace(annotation=each.empty, default=each.empty)
        for each in inspect.signature(function).parameters.values()
        if not (is_open and _is_optional_keyword(each) and each.name not in named)
    ]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    text = "async " * is_async + str(inspect.Signature(kept))
    return text.replace(")", ", ...)") if is_open else text


def _is_optional_keyword(parameter: inspect.Parameter) -> bool:
    has_default = parameter.default is not parameter.empty
    kind = parameter.kind
    return kind is parameter.VAR_KEYWORD or (kind is parameter.KEYWORD_ONLY and has_default)


def _words_in(found: Any) -> set[object]:
    if isinstance(found, type):
        own = {*dir(found), *inspect.get_annotations(found)}
        return own | _words_in(inspect.unwrap(vars(found).get("__init__", None)))
    if not inspect.iscode(code := getattr(found, "__code__", found)):
        return set()
    words = {*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_consts}
    return words.union(*map(_words_in, code.co_consts))
