"""Going back to what has been archived, with a later run, a fork, a retry or an answer."""

import asyncio
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

from tests.chaos import archive
from tests.chaos.acts import mend

KINDS = ("runs on archived threads", "forks of archived runs", "retries of archived runs")
_LOOKS = 20
_NEGLECT_SECONDS = 2


class Revisits:
    def __init__(self, workload, random):
        self._workload, self._stack, self._random = workload, workload.stack, random
        self._failing = {}
        """By run id, the jobs that have yet to be retried."""
        self.counts = Counter()

    @property
    def have_ended(self):
        return not self._failing

    async def submit_later(self, job):
        """On a thread that is being moved just now, or else on one that has been."""
        job = replace(job, steps=(*job.steps, "scan"))
        threads = {f"thread:{it.thread}": it.thread for it in self._workload.jobs.values()}
        for call, owner in archive.under_way(self._workload.ledger):
            if _is_shared(threads.get(owner, "")) and self._workload.is_alive(call.pid):
                self.counts["runs on threads that were being moved"] += 1
                return await self._workload.submit(replace(job, thread=threads[owner]))
        if run := await self._archived_run():
            self.counts["runs on archived threads"] += 1
            job = replace(job, thread=self._workload.jobs[run].thread)
        return await self._workload.submit(job)

    async def fork(self):
        if run := await self._archived_run():
            self._workload.forks[(await self._stack.runs.fork(run)).id] = run
            self.counts["forks of archived runs"] += 1

    async def submit_failing(self, job):
        """On a thread of its own, since a later run there would rule out the retry."""
        job = replace(job, thread=f"lone-{job.name}", steps=(*job.steps, "fail"))
        run = await self._workload.submit(job)
        self._failing[run.id] = job
        if "ask" in job.steps:
            self._workload.neglected.add(run.id)

    async def keep_attending(self):
        while True:
            for run in list(self._workload.neglected):
                await self._end_neglect(await self._stack.runs.get(run))
            for run, job in list(self._failing.items()):
                if await self._is_archived(run):
                    await self._retry(run, job)
            await asyncio.sleep(0.25)

    async def _end_neglect(self, run):
        waited = (datetime.now(UTC) - run.updated_at).total_seconds()
        if run.status not in ("queued", "running") and waited > _NEGLECT_SECONDS:
            is_away = await archive.is_away(self._stack, "thread", run.thread)
            self.counts["answers to archived threads"] += is_away
            self._workload.neglected.remove(run.id)

    async def _retry(self, run, job):
        # Any other failure is left for the checks to find.
        if "is out of order" in ((await self._stack.runs.get(run)).error or ""):
            mend(self._stack.cluster.folder, job.name)
            await self._stack.runs.retry(run)
            self.counts["retries of archived runs"] += 1
        del self._failing[run]

    async def _archived_run(self):
        runs = [run for run, job in self._workload.jobs.items() if _is_shared(job.thread)]
        for run in self._random.sample(runs, min(len(runs), _LOOKS)):
            if await self._is_archived(run):
                return run
        return None

    async def _is_archived(self, run):
        owners = {"run": run, "thread": self._workload.jobs[run].thread}
        return all([await archive.is_away(self._stack, *owner) for owner in owners.items()])


def _is_shared(thread):
    return thread.startswith("thread")
