"""Open questions, their answers, and traces."""

from typing import Annotated, Any

from fastapi import Query

from stepwell.client.internal.values import Question, Run, Trace
from stepwell.core.process import budget
from stepwell.server.auth.caller import Asking
from stepwell.server.http.json_list import Add, JsonList
from stepwell.server.http.routing import Body, api_router
from stepwell.skills.reading.names import canonical

router = api_router("/v1", "runs")


class OpenQuestion(Question):
    skill: str
    user: str | None
    thread: str


class Answer(Body):
    question: str
    """The question's id, so that a late answer cannot reach the next one."""
    answer: Any


@router.get("/questions", response_model=list[OpenQuestion])
async def list_questions(
    caller: Asking,
    skill: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="Counts runs.")] = 100,
    before: Annotated[str | None, Query(description="The last `run` of the page before.")] = None,
) -> JsonList:
    """What runs need a person to answer, the newest run first."""
    if before is not None:
        await caller.owned_run(before)
    wanted = {
        "status": "waiting",
        "waiting_on": "person",
        "skill": skill and (canonical(skill) or skill),
    }
    runs = caller.find_runs(wanted, before, limit)

    async def of_next_run() -> bytes:
        nonlocal limit
        if (run := await anext(runs, None)) is None:
            limit = 0
        elif await caller.sees(run):
            limit -= 1
            return await budget.compute(_own_questions, run)
        return b""

    async def fill(add: Add) -> None:
        while limit:
            await add(of_next_run())

    return JsonList(fill)


def _own_questions(run: Run) -> bytes:
    """With commas between them. A descendant's are listed under the descendant."""
    about = {"skill": run.skill, "user": run.user, "thread": run.thread}
    own = (OpenQuestion(**dict(each), **about) for each in run.questions if each.run == run.id)
    return ",".join(question.model_dump_json() for question in own).encode()


@router.post("/runs/{run_id}/answers")
async def answer_question(caller: Asking, run_id: str, body: Answer) -> Run:
    """Of two answers to one question, the second gets 409."""
    run = await caller.run_to_steer(run_id)
    return await caller.app.runs.resume(run.id, body.answer, question=body.question, by=caller.name)


@router.get("/runs/{run_id}/trace")
async def get_trace(caller: Asking, run_id: str) -> Trace:
    """The run, and the version, memories, passages, effects and tokens that went into each step."""
    return await caller.app.runs.trace((await caller.run(run_id)).id)
