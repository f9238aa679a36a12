"""The web console: pages that are rendered here, for operators and approvers."""

from fastapi import APIRouter, Depends

from stepwell.server.console import assets, sign_in
from stepwell.server.console.pages import (
    inbox,
    knowledge,
    memory,
    missing,
    run,
    run_actions,
    runs,
    skills,
    workers,
)
from stepwell.server.console.session.admission import admit

router = APIRouter(include_in_schema=False)
router.include_router(assets.router)
router.include_router(sign_in.router)
# In order: `runs` has /runs/new, which `run` would take for an id, and `missing` takes the rest.
for _page in (inbox, runs, run, run_actions, memory, knowledge, skills, workers, missing):
    router.include_router(_page.router, dependencies=[Depends(admit)])
