"""Handing an async model's tokens to our own callbacks as a sync model does.

For each token, LangChain inspects every handler and makes it a coroutine. That takes about as long
as our handlers do, which are plain functions.
"""

from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.callbacks.manager import handle_event

from stepwell.graphs.private_api.patching import Patch, unpatched
from stepwell.graphs.private_api.streams import MESSAGE_HANDLERS
from stepwell.graphs.step.model_events import ModelEvents

_OURS = MESSAGE_HANDLERS | {ModelEvents}


async def _on_token(
    manager: AsyncCallbackManagerForLLMRun, token: Any, *, chunk: Any = None, **details: Any
) -> None:
    if not _OURS.issuperset(map(type, manager.handlers)):
        await unpatched[_on_token](manager, token, chunk=chunk, **details)
        return
    handle_event(
        manager.handlers,
        "on_llm_new_token",
        "ignore_llm",
        token,
        chunk=chunk,
        run_id=manager.run_id,
        parent_run_id=manager.parent_run_id,
        tags=manager.tags,
        **details,
    )


PATCHES = [Patch(AsyncCallbackManagerForLLMRun, "on_llm_new_token", _on_token)]
