import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.embedded.control import shut_down_all
from stepwell.skills.checks.checking import hints
from stepwell.skills.reading.folder import read_skill
from tests.support.commands import Command

ACTIVATED = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def init(cwd, *arguments, **environment):
    return Command("init", *arguments, cwd=cwd, environment=environment).wait()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    yield tmp_path / "my project's"
    shut_down_all(tmp_path / "my project's" / ".stepwell")


def test_printed_commands_work_as_printed(project, tmp_path, memory_url):
    environment = {"PATH": ACTIVATED, "STEPWELL_MEMORY_URL": memory_url}
    environment["STEPWELL_TENANT"] = tmp_path.name

    def shell(*lines):
        script = " && ".join(lines)
        done = subprocess.run(
            script, shell=True, cwd=tmp_path, env=os.environ | environment, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.decode()

    printed = init(tmp_path, project.name, **environment).stdout.partition("Next:")[2]
    cd, ingest, small, large, evaluate, test = re.findall(r"^  ([^#].*)", printed, re.MULTILINE)

    before_ingestion = shell(cd, small)
    assert "succeeded" in before_ingestion
    assert ingest in before_ingestion

    waiting = shell(cd, ingest, large)
    assert "150 euros a night" in waiting
    assert "Was paid 40 euros for a train ticket" in waiting
    [answer] = re.findall(r"stepwell runs resume .*", waiting)
    assert "3 passed" in shell(cd, answer, test)
    assert "4 of 4 cases pass" in shell(cd, evaluate)
    payments = (project / "payments.log").read_text().splitlines()
    assert payments == ["40 euros for a train ticket", "300 euros for a hotel"]


def test_commands_name_the_program_in_full_when_it_is_not_on_path(tmp_path):
    steps = init(tmp_path, "--json", PATH=str(tmp_path)).json["next"]
    program = steps[0]["command"].partition(" knowledge ingest")[0]
    assert subprocess.run(f"{program} --version", shell=True, env={"PATH": ""}).returncode == 0


def test_against_a_redis_url_publishing_comes_first(tmp_path):
    (tmp_path / ".env").write_text("STEPWELL_REDIS_URL=redis://127.0.0.1:1")
    steps = init(tmp_path, "--json", PATH=ACTIVATED).json["next"]
    assert steps[0]["command"] == "stepwell skills publish"


def test_starter_skill_draws_no_warning(project, tmp_path):
    init(tmp_path, project)
    skill = read_skill(project / "skills" / "expense")
    assert [*skill.warnings, *hints(skill)] == []


def test_own_gitignore_is_kept_and_a_second_init_writes_nothing(project, tmp_path):
    project.mkdir()
    (project / ".gitignore").write_text("mine\n")
    first = json.loads(init(tmp_path, project, "--json").stdout)
    assert (first["kept"], len(first["written"])) == ([".gitignore"], 5)
    assert (project / ".gitignore").read_text() == "mine\n"
    assert init(tmp_path, project, "--json").json["written"] == []


@pytest.mark.parametrize(
    "obstacle", ["skills/expense/graph.py", "tests/test_expense.py/inside", "handbook"]
)
def test_file_in_the_way_is_named_and_nothing_is_written(project, tmp_path, obstacle):
    (project / obstacle).parent.mkdir(parents=True)
    (project / obstacle).write_text("mine")
    before = contents(project)
    refusal = init(tmp_path, project)
    assert (refusal.code, contents(project)) == (1, before)
    assert obstacle.removesuffix("/inside") in refusal.stderr
    assert "Traceback" not in refusal.stderr


def test_link_in_the_way_is_not_written_through(project, tmp_path):
    (project / "handbook").mkdir(parents=True)
    (project / "handbook" / "expenses.md").symlink_to(tmp_path / "elsewhere")
    assert init(tmp_path, project).code == 1
    assert not (tmp_path / "elsewhere").exists()
