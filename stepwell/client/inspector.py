"""Running a skill's code to inspect it, without LangGraph until there is something to inspect."""

import asyncio
import importlib
import json
import pickle
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from stepwell.core.errors import SkillError
from stepwell.skills.library.version import Inspection
from stepwell.skills.reading.folder import SkillFolder

_INSPECTION = "stepwell.graphs.engine.inspection"


async def inspect(skill: SkillFolder, *, seconds: float) -> Inspection:
    try:
        return await (_in_thread if skill.pinned else _in_process)(skill, seconds)
    except TimeoutError:
        raise SkillError(
            f"Skill {skill.name!r} was still importing after {seconds:g} seconds.",
            "Move slow work into a step or `lifespan`, or raise STEPWELL_IMPORT_SECONDS.",
        ) from None


async def _in_thread(skill: SkillFolder, seconds: float) -> Inspection:
    inspection = await asyncio.to_thread(importlib.import_module, _INSPECTION)
    outcome: Future[Inspection] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(inspection.inspect_skill(skill))
        except BaseException as error:  # noqa: BLE001 - It is raised again where it is awaited.
            outcome.set_exception(error)

    # A daemon, so that an import which never ends cannot keep the process from ending.
    threading.Thread(target=work, name="inspect", daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)


async def _in_process(skill: SkillFolder, seconds: float) -> Inspection:
    """A project changes the import path and the environment, and cannot be imported twice."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", _INSPECTION, stdin=pipe, stdout=pipe
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(pickle.dumps(skill)), seconds)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if not output:
        raise SkillError(
            f"Skill {skill.name!r} ended the process that imported it, with status "
            f"{process.returncode}.",
            "Import it by hand to see why.",
        )
    reply = json.loads(output)
    if "error" in reply:
        raise SkillError(*reply["error"])
    return Inspection.model_validate(reply)
