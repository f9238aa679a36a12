"""Open questions, their answers, and traces."""

from typing import Annotated, Any

from fastapi import Query

from stepwell.runtime import reading
from stepwell.runtime.records import Question, Run
from stepwell.runtime.trace import Trace
from stepwell.server.caller import Asking
from stepwell.server.routing import Body, api_router
from stepwell.skills.names import canonical

router = api_router("/v1", "runs")


class OpenQuestion(Question):
    skill: str
    user: str | None
    thread: str


class Answer(Body):
    question: str
    """The question's id, so that a late answer cannot reach the next one."""
    answer: Any


@router.get("/questions")
async def list_questions(
    caller: Asking,
    skill: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="Counts runs.")] = 100,
    before: Annotated[str | None, Query(description="The last `run` of the page before.")] = None,
) -> list[OpenQuestion]:
    """What runs need a person to answer, the newest run first."""
    if before is not None:
        await caller.run(before)
    wanted = {
        "status": "waiting",
        "waiting_on": "person",
        "skill": skill and (canonical(skill) or skill),
        "user": None if caller.is_admin else caller.user,
    }
    found: list[OpenQuestion] = []
    async for run in reading.find(caller.tenant, wanted, before, needed=limit):
        if caller.owns(run.user):
            # A descendant's questions are listed under the descendant.
            own = (question for question in run.questions if question.run == run.id)
            about = {"skill": run.skill, "user": run.user, "thread": run.thread}
            found += (OpenQuestion(**dict(question), **about) for question in own)
            if not (limit := limit - 1):
                break
    return found


@router.post("/runs/{run_id}/answers")
async def answer_question(caller: Asking, run_id: str, body: Answer) -> Run:
    """Of two answers to one question, the second gets 409."""
    run = await caller.run_to_steer(run_id)
    return await caller.app.runs.resume(run.id, body.answer, question=body.question, by=caller.name)


@router.get("/runs/{run_id}/trace")
async def get_trace(caller: Asking, run_id: str) -> Trace:
    """The run, and the version, memories, passages, effects and tokens that went into each step."""
    return await caller.app.runs.trace((await caller.run(run_id)).id)
