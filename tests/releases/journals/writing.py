"""Write the runs of `shapes.py` with release 0.1.0. docs/reference/recording.md gives the command.

It runs in a checkout of that release, so `stepwell` and the tests' helpers are that release's own.
"""

import asyncio
import gzip
import json
import lzma
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import stepwell
from tests.releases.journals.shapes import SHAPES, make, reply_of_clerk, waiting_for
from tests.releases.store.deployment import Deployment
from tests.releases.store.privacy import names_in, private_names
from tests.releases.versions import this_version
from tests.support.model_server import ModelServer

HERE = Path(__file__).parent
BACKUP, STORE, CONTENTS = "backup.tar.gz", "store.tar.xz", "store.json"


async def write(scratch):
    with ModelServer() as model, Deployment(scratch, **model.settings) as deployment:
        model.script(otherwise=reply_of_clerk)
        await _publish(deployment)
        async with deployment.connect() as app:
            async with deployment.working():
                runs = {name: await _begin(app, name, shape) for name, shape in SHAPES.items()}
            assert _ledger(scratch, "running_timer") == ["a"], "The timer ended too soon."
        await deployment.cli("backup", BACKUP)
    lines = (
        f"{json.dumps(name)}: {json.dumps({'run': run, 'ledger': _ledger(scratch, name)})}"
        for name, run in runs.items()
    )
    (scratch / CONTENTS).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name in (BACKUP, CONTENTS):
        found = names_in(scratch / name, [*private_names(scratch), str(HERE.parents[2])])
        assert not found, f"{name} would hold {found}. Keep that out of what is stored."
    shutil.copyfile(scratch / CONTENTS, HERE / CONTENTS)
    # The runs are much alike, and xz finds that where gzip does not.
    (HERE / STORE).write_bytes(lzma.compress(gzip.decompress((scratch / BACKUP).read_bytes())))


async def _publish(deployment):
    for skill in filter(Path.is_dir, (HERE / "skills").glob("[!_]*")):
        copy = deployment.folder / "published" / skill.name
        shutil.copytree(skill, copy, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(HERE / "skills/ledger.py", copy)
    await deployment.cli("skills", "publish", "published")


async def _begin(app, name, shape):
    inputs = {"steps": {"shape": name}, "gated": {"result": []}}
    input = inputs.get(shape.skill, {"messages": [{"role": "user", "content": "Go"}]})
    run = await app.runs.submit(shape.skill, input, user=name)
    await make(app, run.id, shape.before)
    await waiting_for(app, run.id, shape.after[0])
    return run.id


def _ledger(folder, name):
    file = folder / f"{name}.ledger"
    return file.read_text().splitlines() if file.exists() else []


def main():
    if this_version() != "0.1.0" or Path(stepwell.__file__).parents[1] != Path.cwd():
        sys.exit("Run this in a checkout of release 0.1.0, as docs/reference/recording.md shows.")
    # Neither variables nor a .env may lead to a deployment of the maintainer's own.
    for name in list(os.environ):
        if name.startswith(("STEPWELL_", "OTEL_")):
            del os.environ[name]
    # The processes that it starts elsewhere must import the same release.
    os.environ["PYTHONPATH"] = str(Path.cwd())
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        asyncio.run(write(Path(scratch)))
    print(f"Wrote {len(SHAPES)} runs in {(HERE / STORE).stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
