"""The runs that are undone: cancelling them, answering for them, and checking their undos."""

import asyncio
from contextlib import suppress

from stepwell import ConflictError

SKILLS = ("trip", "leg")
PROMISE = "each effect of a stopped run is undone once, in reverse order"
MOMENTS = ("undo that has acted", "undo yet to act")
_BOOKINGS = ("flight", "hotel", "car")
_FATES = ("fails", "asks", "hotel", "car")
"""A trip fails, or is cancelled once it asks, or while it makes that booking."""
_SECONDS = 0.1


class Trips:
    def __init__(self, workload):
        self._workload, self._ledger, self._runs = workload, workload.ledger, workload.stack.runs
        self.fates = {}
        """By run id, its name and its fate."""
        self.asked = {}
        """By id, the value of each question about an undo that was cut off."""
        self._count = 0

    async def submit(self):
        name, fate = f"trip{self._count}", _FATES[self._count % len(_FATES)]
        self._count += 1
        trip = {"name": name, "seconds": _SECONDS, "fails": fate == "fails"}
        self.fates[(await self._runs.submit("trip", trip, user="traveller")).id] = name, fate

    async def attend(self):
        """It cancels again and again, as an impatient person would."""
        for status in ("queued", "running", "waiting"):
            for run in await self._runs.list(skill="trip", status=status):
                name, fate = self.fates.get(run.id, ("", ""))
                with suppress(ConflictError):
                    asks = any(question.kind == "ask" for question in run.questions)
                    if asks or self._ledger.lines("called", f"{name}/{fate}"):
                        await self._runs.cancel(run.id)
                    for question in run.questions:
                        if question.kind == "unknown_outcome":
                            await self._find_out(question)

    async def keep_attending(self):
        while True:
            await self.attend()
            await asyncio.sleep(0.05)

    async def _find_out(self, question):
        name = booking = question.value["arguments"]["name"]
        if question.value.get("undoing") == "undo":
            self.asked[question.id], name = question.value, booking.replace("/", "/undo-")
        if not self._workload.may_still_act(question.run, name):
            answer = {"action": "retry"}
            for line in self._ledger.lines("acted", name):
                answer = {"action": "done", "result": [booking, line.value, _SECONDS]}
            await self._runs.resume(question.run, answer, question=question.id)

    async def violations(self):
        faults = []
        for id, (name, fate) in self.fates.items():
            trace = await self._runs.trace(id)
            made = [each for each in _BOOKINGS if self._ledger.lines("acted", f"{name}/{each}")]
            acts = [
                (line.position, each)
                for each in _BOOKINGS
                for line in self._ledger.lines("acted", f"{name}/undo-{each}")
            ]
            if (undone := [each for _, each in sorted(acts)]) != made[::-1]:
                faults.append(f"{name} booked {made}, and undid {undone}")
            shown = [each.state for each in trace.undone if each.state != "not_made"]
            story = trace.run.status, trace.run.undo, shown
            if story != (
                "failed" if fate == "fails" else "cancelled",
                "done",
                ["undone"] * len(made),
            ):
                faults.append(f"{name} ({id}) booked {made}, and shows {story}")
            for booking in (f"{name}/{each}" for each in made):
                given = {line.value for line in self._ledger.lines("undoing", booking)}
                if given - {self._ledger.lines("acted", booking)[0].value}:
                    faults.append(f"the undo of {booking} got another's receipt")
        return faults
