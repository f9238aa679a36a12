"""Runs that release 0.1.0 left waiting or failed, whose journals know calls by other keys.

Every chat model here is scripted.
"""

import json
from pathlib import Path

import pytest

from tests.releases.journals.shapes import SHAPES, make, reply_of_clerk, standing
from tests.releases.store.deployment import Deployment, unpack
from tests.support.deployment import PATIENCE
from tests.support.model_server import ModelServer

FOLDER = Path(__file__).parent / "journals"
STORED = json.loads((FOLDER / "store.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    (folder / "upgraded").touch()
    for name, stored in STORED.items():
        (folder / f"{name}.ledger").write_text("".join(f"{line}\n" for line in stored["ledger"]))
    with ModelServer() as model, Deployment(folder, **model.settings) as deployment:
        model.script(otherwise=reply_of_clerk)
        unpack(FOLDER / "store.tar.xz", deployment.home)
        deployment.start_worker()
        yield deployment


@pytest.mark.parametrize("name", SHAPES)
async def test_run_ends_with_no_repeat_swap_or_needless_question(upgraded, name):
    shape, run_id = SHAPES[name], STORED[name]["run"]
    async with upgraded.connect() as app:
        await make(app, run_id, shape.after)
        run = await app.runs.wait(run_id, timeout=PATIENCE)
    assert run.status == "succeeded", standing(run)
    result = run.output.get("result") or run.output["messages"][-1]["content"].split(", ")
    ledger = (upgraded.folder / f"{name}.ledger").read_text().splitlines()
    # The idempotent effect also notes its key, which no shape can know beforehand.
    calls = sorted(line for line in ledger if not line.startswith("key "))
    assert calls == shape.calls
    assert result == shape.receipts
