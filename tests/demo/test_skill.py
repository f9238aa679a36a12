"""The demo's skill on a real worker, with real retrieval and recall, against the sample service."""

import shutil

import httpx
import pytest

from stepwell.demo import story
from stepwell.demo.shop import Shop, serve
from stepwell.skills.checks.checking import hints
from stepwell.skills.reading.folder import read_skill
from stepwell.testing import run_skill

CONFLICT_MENDED = ["snapshot orders", "refusal 2.3.0", "migration to schema 1"]


class Incident:
    def __init__(self, stack, api):
        self.stack, self.api = stack, api

    async def edit(self, document, old, new):
        copy = shutil.copytree(story.DOCUMENTS, self.stack.folder / "documents")
        text = (copy / document).read_text()
        assert old in text
        (copy / document).write_text(text.replace(old, new))
        await self.stack.app.knowledge.remove_all("operations")
        await self.stack.app.knowledge.ingest(copy, collection="operations")

    async def roll_back(self, approve=True):
        request = {"url": self.api.url}
        run = await self.stack.runs.submit("rollback-deploy", request, user=story.OPERATOR)
        run = await self.stack.wait(run)
        if run.questions:
            run = await self.stack.answer(run, approve)
        assert run.error is None
        return run.output

    @property
    def changes(self):
        return [" ".join(change) for change in self.api.shop.changes()]


@pytest.fixture
def api(tmp_path):
    with serve(Shop(tmp_path)) as api:
        yield api


@pytest.fixture
async def incident(stack, api):
    await stack.publish_folder(story.SKILL)
    await story.prepare(stack.app)
    return Incident(stack, api)


@pytest.fixture
def deploys(api, monkeypatch):
    """The instances of each deploy that the shop accepted."""
    accepted, deploy = [], api.shop.deploy

    def recording(release, instances):
        deploy(release, instances)
        accepted.append(instances)

    monkeypatch.setattr(api.shop, "deploy", recording)
    return accepted


async def test_rollback_is_staged_skips_the_withdrawn_release_and_is_remembered(incident, deploys):
    output = await incident.roll_back()
    assert output == {"outcome": "rolled back", "summary": "Rolled back from 2.4.0 to 2.3.0."}
    assert incident.changes == [*CONFLICT_MENDED, *(f"deploy 2.3.0 on web-{n}" for n in "123")]
    assert deploys == [["web-1"], ["web-2", "web-3"]]
    [kept] = await incident.stack.app.memory.list(user=story.OPERATOR, kind="episode")
    assert kept.text == output["summary"]
    assert (await incident.roll_back())["outcome"] == "healthy"


async def test_changed_preference_reverts_all_instances_at_once(incident, deploys):
    await incident.stack.app.memory.remember(
        "No longer prefers staged rollbacks: revert everything at once.",
        user=story.OPERATOR,
        kind="preference",
        key="rollbacks",
    )
    assert (await incident.roll_back())["outcome"] == "rolled back"
    assert deploys == [["web-1", "web-2", "web-3"]]


async def test_changed_changelog_picks_another_release(incident):
    await incident.edit("changelog.md", " (withdrawn)", "")
    await incident.roll_back()
    assert {it["release"] for it in incident.api.shop.health().values()} == {"2.3.1"}


async def test_changelog_that_lacks_the_bad_release_stops_the_rollback(incident):
    await incident.edit("changelog.md", "## 2.4.0", "## 2.4.0-rc1")
    assert ((await incident.roll_back())["outcome"], incident.changes) == ("escalated", [])


@pytest.mark.parametrize("rule", ["not allowed.", "allowed for the database team only."])
async def test_changed_on_call_document_leaves_the_schema_to_a_person(incident, rule):
    await incident.edit("on-call.md", "allowed.", rule)
    output = await incident.roll_back()
    assert output["outcome"] == "escalated"
    assert "no such column: total" in output["summary"]
    assert incident.changes == ["snapshot orders", "refusal 2.3.0"]


async def test_conflict_that_outlasts_the_schema_rollback_is_escalated(incident, monkeypatch):
    monkeypatch.setattr(incident.api.shop, "migrate", lambda schema: None)
    assert (await incident.roll_back())["outcome"] == "escalated"
    assert incident.changes == ["snapshot orders", "refusal 2.3.0", "refusal 2.3.0"]


def test_scripted_model_that_fails_leaves_the_plain_summary(api):
    documents = [path.read_text() for path in story.DOCUMENTS.iterdir()]
    request = {"url": api.url, "use_model": True}
    result = run_skill(
        story.SKILL, request, answers=[True], passages=["\n".join(documents)], model=[]
    )
    assert (result.status, result.output["outcome"]) == ("succeeded", "rolled back")
    assert result.output["summary"] == "Rolled back from 2.4.0 to 2.3.0."
    assert "called more often" in result.output["model_error"]


def test_skill_copied_under_its_name_draws_no_warning(tmp_path):
    skill = read_skill(shutil.copytree(story.SKILL, tmp_path / "rollback-deploy"))
    assert [*skill.warnings, *hints(skill)] == []


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/release", '{"release": "9.9", "instances": []}', 404),
        ("/release", "{", 400),
        ("/schema", '{"schema": "one"}', 400),
        ("/nowhere", "{}", 404),
    ],
)
def test_shop_refuses_a_malformed_request_and_changes_nothing(api, path, body, status):
    response = httpx.put(api.url + path, content=body, trust_env=False)
    assert (response.status_code, api.shop.changes()) == (status, [])
