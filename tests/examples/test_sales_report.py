"""The example that takes a workbook and returns another, on real workers. Its model is scripted."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import skills_ref
from openpyxl import load_workbook

from stepwell.embedded.conda import cache_folder
from tests.support.agents import answer_of
from tests.support.commands import Command
from tests.support.deployment import until
from tests.support.model_server import call
from tests.support.workspaces import forget_temporary_folder

PROJECT = Path(__file__).parents[2] / "examples/sales-report"
SKILL, WORKBOOK = PROJECT / "skills/sales-report", PROJECT / "sales.xlsx"

# It appends, so a line that a killed worker had left would be doubled.
PROGRAM = """
import collections, csv, os, time

with open("totals.csv", "a") as totals:
    print("Region,Euros", file=totals, flush=True)
    while os.path.exists({stall!r}):
        time.sleep(0.05)
    sums = collections.Counter()
    for row in csv.DictReader(open("rows.csv")):
        sums[row["Region"]] += int(row["Units"]) * float(row["Price"])
    csv.writer(totals).writerows(sorted(sums.items()))
"""


def worker_on(stack, disk, **settings):
    """As on a machine of its own: it shares no temporary, home or working folder."""
    folders = {name: disk / name for name in ("tmp", "home", "project")}
    for folder in folders.values():
        folder.mkdir(parents=True)
    environment = stack.cluster.environment(home=folders["home"] / ".stepwell", **settings)
    environment |= {"TMPDIR": str(folders["tmp"]), "HOME": str(folders["home"])}
    environment["XDG_CACHE_HOME"] = str(cache_folder().parent)  # Where bubblewrap may be.
    worker = Command(
        "worker", cwd=folders["project"], environment=environment, prepare=forget_temporary_folder
    )
    stack.cluster.workers.append(worker)
    return worker


def cells(workbook):
    return {sheet.title: list(sheet.values) for sheet in load_workbook(io.BytesIO(workbook))}


@pytest.mark.parametrize("is_killed", [False, True], ids=["undisturbed", "killed"])
async def test_report_is_the_same_whether_or_not_a_worker_dies_in_a_command(
    own_stack, model, blob_url, tmp_path, is_killed
):
    stack = await own_stack(**model.settings, blob_url=blob_url)
    (stall := tmp_path / "stall").touch()  # A command sees it only where a worker shows it.
    model.script(
        call("shell", command="python scripts/sheet_to_csv.py sales.xlsx rows.csv"),
        [
            call("write_file", path="total.py", content=PROGRAM.format(stall=str(stall))),
            call("shell", command="python total.py"),
            call("shell", command="python -m scripts.add_sheet sales.xlsx totals.csv report.xlsx"),
        ],
        "It is in report.xlsx.",
    )
    name, request = await stack.publish_folder(SKILL), {"messages": "Total the sales by region."}
    run = await stack.runs.submit(name, request, thread="t", files={"sales.xlsx": WORKBOOK})

    async def paths():
        return [each.path for each in await stack.app.files.list("t")]

    if is_killed:
        doomed = worker_on(stack, disk := tmp_path / "first", sandbox_paths=[str(stall)])
        halves = "tmp/stepwell-workspaces-*/*/totals.csv"
        await until(lambda: any(each.stat().st_size for each in disk.glob(halves)), "half a file")
        doomed.kill()
        shutil.rmtree(disk, ignore_errors=True)
        assert await paths() == ["rows.csv", "sales.xlsx", "total.py"]
    worker_on(stack, tmp_path / "second")

    assert answer_of(await stack.wait(run)) == "It is in report.xlsx."
    assert await paths() == ["report.xlsx", "rows.csv", "sales.xlsx", "total.py", "totals.csv"]
    assert cells(await stack.app.files.get("t", "report.xlsx")) == {
        "Totals": [("Region", "Euros"), ("East", 2720), ("North", 3170), ("South", 1245)],
        **cells(WORKBOOK.read_bytes()),
    }
    assert "sales.xlsx" in model.prompt(0)
    assert len(model.requests) == 3
    effects = [event.data for event in await stack.events(run, "effect")]
    begun = [each["arguments"].get("command") for each in effects if each["state"] == "started"]
    assert len(begun) - begun.count("python total.py") == 3


def test_skill_is_in_the_agent_skills_format():
    assert skills_ref.validate(SKILL) == []


def test_report_opens_on_the_totals_with_no_other_sheet_selected(tmp_path):
    (tmp_path / "totals.csv").write_text("Region,Euros")
    workbook = load_workbook(WORKBOOK)
    workbook.active.sheet_view.tabSelected = True  # As Excel saves it.
    workbook.save(tmp_path / "in.xlsx")
    command = [sys.executable, SKILL / "scripts/add_sheet.py", "in.xlsx", "totals.csv", "out.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    report = load_workbook(tmp_path / "out.xlsx")
    selected = {sheet.title for sheet in report if sheet.sheet_view.tabSelected}
    assert {report.active.title, *selected} == {"Totals"}
