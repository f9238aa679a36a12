"""`stepwell run`, `runs`, `schedules` and `erase`, each in a process of its own."""

import json
import signal

import pytest

from stepwell.embedded.control import shut_down_all
from stepwell.runtime.restoring import hold_unfinished
from tests.support.commands import Command
from tests.support.deployment import ROOT, write_skill
from tests.support.programs import free_port, wait_until
from tests.support.skill_folders import write

ASKING = """
def work(state):
    print("noise")
    os.system("echo more noise")
    return {"result": 10 / ask("Divide by?", schema=int)}
"""


@pytest.fixture
def project(tmp_path):
    """Runs a command in a project on the embedded store, with no worker."""

    def stepwell(*arguments, **environment):
        variables = {"PYTHONPATH": str(ROOT), **environment}
        return Command(*arguments, cwd=tmp_path, environment=variables)

    yield stepwell
    shut_down_all(tmp_path / ".stepwell")


def assert_refused(command, *parts):
    assert command.code == 1, command.stderr
    assert "Traceback" not in command.stderr
    for part in parts:
        assert part in command.stderr


def test_project_runs_pauses_fails_and_is_mended_with_no_worker_or_service(project, tmp_path):
    write_skill(tmp_path / "skills/divide", ASKING)
    run = project("run", "divide", "--json").wait().json
    assert (run["status"], run["questions"][0]["value"]) == ("waiting", "Divide by?")

    failed = project("runs", "resume", run["id"], "--answer", "0", "--json").wait()
    assert_refused(failed, "ZeroDivisionError", f"stepwell runs retry {run['id']}")
    assert failed.json["status"] == "failed"

    write_skill(tmp_path / "skills/divide", ASKING.replace("10 /", "10 +"))
    write(tmp_path, {"skills/broken/graph.py": '"""Broken."""\nimport missing_package'})
    mended = project("runs", "retry", run["id"], "--version", "latest", "--json").wait()
    assert (mended.code, mended.json["output"]["result"]) == (0, 10)
    assert "Not published: Skill 'broken'" in mended.stderr
    assert_refused(project("run", "broken").wait(), "graph.py, line 2", "Install the package")


def run_into_a_step(project, tmp_path, header, waiting):
    started = tmp_path / "started"
    source = f"{header} work(state): open({str(started)!r}, 'w').close(), {waiting}"
    write_skill(tmp_path / "skills/slow", source)
    command = project("run", "slow", STEPWELL_DRAIN_SECONDS="0")
    wait_until(started.exists, "the step to start")
    return command


def test_interrupted_command_keeps_its_run(project, tmp_path):
    command = run_into_a_step(project, tmp_path, "async def", "await asyncio.sleep(600)")
    command.send(signal.SIGINT)
    assert (command.wait().code, "Traceback" in command.stderr) == (130, False)
    assert [run["status"] for run in project("runs", "list", "--json").wait().json] == ["queued"]


def test_exit_that_gives_up_on_a_stuck_step_leaves_no_temporary_folder(project, tmp_path):
    command = run_into_a_step(project, tmp_path, "def", "time.sleep(600)")
    assert list(tmp_path.glob(".command-*/stepwell-skills-*"))
    command.send(signal.SIGINT)
    assert command.wait().code == 130
    assert not list(tmp_path.glob(".command-*/stepwell-skills-*"))


@pytest.mark.parametrize("command", [("run", "any"), ("runs", "list"), ("worker",)])
def test_redis_that_is_down_is_one_clear_error(project, command):
    url = f"redis://127.0.0.1:{free_port()}"
    refused = project(*command, STEPWELL_REDIS_URL=url, STEPWELL_OUTAGE_SECONDS="0").wait()
    assert_refused(refused, "cannot be reached", "stepwell doctor")


async def test_run_is_followed_answered_traced_and_forked(stack):
    skill = await stack.publish(ASKING)
    (stack.folder / "input.json").write_text('{"given": "[bold]é\\u001b"}', "utf-16")
    shown = await stack.cli("run", skill, "--input", "@input.json", "--user", "u1")
    (run,) = await stack.runs.list()
    assert f"stepwell runs resume {run.id} --question {run.questions[0].id}" in shown.stdout
    assert run.id in (await stack.cli("runs", "list", "--user", "u1")).stdout

    assert_refused(await stack.cli("runs", "resume", run.id, "--answer", '"two"'), "does not fit")
    done = await stack.cli("runs", "resume", run.id, "--answer", "2", "--by", "approver", "--json")
    assert done.json["output"] == {"given": "[bold]é\x1b", "result": 5, "log": []}
    assert (await stack.cli("runs", "show", run.id, "--json")).json == done.json

    watched = await stack.cli("runs", "watch", run.id, "--json")
    assert json.loads(watched.stdout.splitlines()[-1])["data"]["status"] == "succeeded"
    assert "work, attempt 2" in (await stack.cli("runs", "watch", run.id)).stdout
    trace = (await stack.cli("runs", "trace", run.id)).stdout
    assert "2 by approver" in trace
    assert ("[bold]é" in trace, "\x1b" in trace) == (True, False)

    checkpoint = (await stack.cli("runs", "trace", run.id, "--json")).json["steps"][0]["checkpoint"]
    fork = (await stack.cli("runs", "fork", run.id, "--checkpoint", checkpoint, "--json")).json
    await stack.publish(ASKING + "# mended", name=skill)
    assert (await stack.cli("runs", "move", "--skill", skill, "--json")).json["moved"] == [
        fork["id"]
    ]
    assert (await stack.cli("runs", "cancel", fork["id"], "--json")).json["status"] == "cancelled"
    assert (await stack.cli("erase", "--user", "u1", "--json")).json["runs"] == 2


async def test_text_that_is_no_valid_unicode_is_printed_escaped(stack):
    skill = await stack.publish("def work(state): raise ValueError(ask(state['given']))")
    asked = await stack.cli("run", skill, "--input", '{"given": "\\ud800"}', "--json")
    assert asked.json["questions"][0]["value"] == "\ud800"
    assert "\\ud800" in (await stack.cli("runs", "show", asked.json["id"])).stdout
    failed = await stack.cli("runs", "resume", asked.json["id"], "--answer", '"\\udc00"', "--json")
    assert_refused(failed, "ValueError")
    assert (await stack.cli("runs", "trace", asked.json["id"], "--json")).code == 0


async def test_against_a_url_run_only_submits(own_stack):
    stack = await own_stack()
    write_skill(stack.folder / "skills/local", "def work(state): pass")
    assert_refused(await stack.cli("run", "local"), "There is no skill 'local'", "skills publish")
    skill = await stack.publish("def work(state): pass")
    arguments = ("run", skill, "--idempotency-key", "k", "--detach", "--json")
    first, second = await stack.cli(*arguments), await stack.cli(*arguments)
    assert (first.json["status"], first.json) == ("queued", second.json)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "SKILL", "--input", "{given: 1}"), "--input is not valid JSON"),
        (("run", "SKILL", "--input", "@missing.json"), "cannot read missing.json"),
        (("run", "SKILL", "--input", '{"log": 1}'), "does not fit skill"),
        (("run", "SKILL", "--input", '{"given": NaN}'), "JSON cannot carry"),
        (("runs", "show", "nope"), "has no run 'nope'"),
        (("runs", "watch", "nope"), "has no run 'nope'"),
        (("runs", "resume", "nope", "--answer", "yes"), "--answer is not valid JSON"),
        (("runs", "list", "--status", "done"), "Use one of"),
        (("runs", "move"), "Name either one run"),
        (("schedules", "create", "SKILL", "--cron", "never"), "not a cron expression"),
        (("worker", "--queue", "a,b"), "repeat --queue"),
    ],
)
async def test_bad_input_gets_one_message_and_stores_nothing(stack, arguments, cause):
    skill = await stack.publish("def work(state): pass")
    refused = await stack.cli(*(skill if it == "SKILL" else it for it in arguments))
    assert_refused(refused, cause)
    assert (len(refused.stderr.splitlines()), refused.stdout, await stack.keys()) == (1, "", [])


async def test_schedule_is_created_listed_and_deleted(stack):
    skill = await stack.publish("def work(state): pass")
    options = ("--cron", "0 9 1 1 *", "--timezone", "Asia/Tokyo", "--id", "new-year", "--json")
    created = (await stack.cli("schedules", "create", skill, *options)).json
    assert created["next_at"].endswith("01-01T00:00:00Z")
    assert "new-year" in (await stack.cli("schedules", "list")).stdout
    await stack.cli("schedules", "delete", "new-year")
    assert (await stack.cli("schedules", "list", "--json")).json == []


async def test_held_run_is_shown_with_the_command_that_releases_it(own_stack):
    stack = await own_stack()
    stack.worker()
    run = await stack.run("def work(state): return {'result': ask('Go on?')}")
    await hold_unfinished(stack.backend.database, stack.backend.settings.prefix)
    shown = (await stack.cli("runs", "show", run.id)).stdout
    assert f"stepwell runs retry {run.id}" in shown
    assert "runs resume" not in shown


async def test_table_of_runs_reads_no_outputs(stack):
    run = await stack.run("def work(state): return {'result': 'x' * 10_000}")
    outputs = stack.app._tenant.keys.key("thread", run.thread, "payloads")
    await stack.backend.database.execute("DEL", outputs)

    assert run.id in (await stack.cli("runs", "list")).stdout
    assert (await stack.cli("runs", "list", "--json")).code != 0
