"""The demo from start to end."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from stepwell.client.app import App, connect
from stepwell.core.errors import UnavailableError
from stepwell.demo.deployment import Deployment, open_deployment
from stepwell.demo.narration import Line, narrate
from stepwell.demo.report import Report, make_report
from stepwell.demo.shop import AdminApi, Shop, serve
from stepwell.runtime.records import Run, has_stopped

SKILL = Path(__file__).with_name("rollback-deploy")
DOCUMENTS = Path(__file__).with_name("documents")
OPERATOR = "operator"
PREFERENCES = {
    "rollbacks": "Prefers staged rollbacks, one instance first.",
    "paging": "Prefers a phone call to an email when paged at night.",
}

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 180


class Decision(NamedTuple):
    is_approved: bool
    by: str


class Audience(Protocol):
    async def hear(self, line: Line) -> None: ...

    async def decide(self, question: str) -> Decision: ...


def play(audience: Audience) -> Report:
    with open_deployment() as deployment, serve(Shop(deployment.folder), stalls=True) as api:
        return asyncio.run(_play(deployment, api, audience))


async def prepare(app: App) -> None:
    """Knowledge and memory that were there before the incident."""
    await app.knowledge.ingest(DOCUMENTS, collection="operations")
    for key, text in PREFERENCES.items():
        await app.memory.remember(text, user=OPERATOR, kind="preference", key=key)


async def _play(deployment: Deployment, api: AdminApi, audience: Audience) -> Report:
    async with connect(**dict(deployment.settings)) as app:
        deployment.start_worker()
        [skill], _ = await asyncio.gather(app.skills.publish(SKILL), prepare(app))
        await audience.hear(Line("shop", f"Runs at {api.url}, and has just had a deploy."))
        request = {"url": api.url, "use_model": deployment.settings.model is not None}
        run = await app.runs.submit(skill.name, request, user=OPERATOR)
        await audience.hear(
            Line("worker", f"Process {deployment.workers[0].pid} runs {skill.name}.")
        )

        follower = _Follower(app, run.id, deployment, audience)
        run = await follower.follow()
        if run.questions:
            decision = await audience.decide(run.questions[0].value)
            question = run.questions[0].id
            await app.runs.resume(run.id, decision.is_approved, question=question, by=decision.by)
            await follower.follow(until=lambda: api.has_stalled)
        if api.has_stalled:
            await _replace_worker(deployment, audience)
            await follower.follow()
        return make_report(await app.runs.trace(run.id), api.shop, deployment.workers)


async def _replace_worker(deployment: Deployment, audience: Audience) -> None:
    deployment.kill_worker()
    deployment.start_worker()
    killed, successor = (worker.pid for worker in deployment.workers)
    lease = deployment.settings.lease_seconds
    await audience.hear(Line("worker", f"Process {killed} is killed with SIGKILL, in mid-step."))
    await audience.hear(
        Line("worker", f"Process {successor} takes over once the lease of {lease:g} s runs out.")
    )


@dataclass
class _Follower:
    """Tells each of a run's events once."""

    app: App
    run_id: str
    deployment: Deployment
    audience: Audience
    told: int = 0

    async def follow(self, until: Callable[[], bool] = lambda: False) -> Run:
        """Tell events until the run ends or needs a person, if `until` does not come first."""
        for _ in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
            run = await self.app.runs.get(self.run_id)
            is_over = until() or has_stopped(run.status, run.waiting_on)
            async for event in self.app.runs.events(run.id, after=self.told, follow=False):
                self.told = event.id
                for line in narrate(event):
                    await self.audience.hear(line)
            if is_over:
                return run
            self.deployment.check_worker()
            await asyncio.sleep(_POLL_SECONDS)
        raise UnavailableError(
            f"The demo's run was still going after {_PATIENCE_SECONDS} seconds.",
            "Run the demo again when the machine is less busy.",
        )
