"""The projects in examples/. Their chat model is scripted."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
import skills_ref

from stepwell import effect_key
from stepwell.skills.checks.checking import check_skills
from stepwell.testing import run_skill
from tests.support.agents import answer_of
from tests.support.model_server import call

EXAMPLES = Path(__file__).parents[2] / "examples"
SUPPORT, INVOICES = EXAMPLES / "support-chat", EXAMPLES / "invoice-batch"
NOTES = EXAMPLES / "release-notes/skills/release-notes"


@pytest.mark.parametrize("project", sorted(EXAMPLES.glob("*/skills")), ids=lambda p: p.parent.name)
async def test_example_draws_no_warning(project):
    [report] = await check_skills(project, None)
    assert (report.error, report.warnings) == (None, [])


async def test_support_chat_cites_what_the_user_may_read_and_remembers_them(chat_stack):
    stack, model = chat_stack, chat_stack.model
    await stack.publish_folder(SUPPORT / "skills/support")
    await stack.app.knowledge.ingest(SUPPORT / "articles/public", collection="help")
    await stack.app.knowledge.ingest(SUPPORT / "articles/staff", "help", readers=["staff"])

    def cite_returns(request):
        found = re.findall(r'(\[\d\]) passage from "\S*returns', request["messages"][0]["content"])
        return f"See {' '.join(found)} and [99]."

    async def ask(text, **who):
        run = await stack.wait(await stack.runs.submit("support", {"messages": text}, **who))
        assert answer_of(run)
        return sorted(run.output["sources"].values())

    model.script(otherwise=cite_returns)
    assert await ask("My bike is a Roadster. Can I return it late?", user="u1") == ["returns.md"]
    assert "45 days" not in model.prompt()

    await ask("Which bike do I have?", user="u1")
    assert "Roadster" in model.prompt()

    sources = await ask("Can a bike be returned late?", user="u2", groups=["staff"])
    assert sources == ["late-returns.md", "returns.md"]
    assert "Roadster" not in model.prompt()


async def test_invoice_batch_pays_the_small_ones_while_a_large_one_waits(stack):
    name = await stack.publish_folder(INVOICES / "skills/pay-invoices")
    batch = json.loads((INVOICES / "batch.json").read_text())
    run = await stack.wait(await stack.runs.submit(name, batch))
    assert [question.value for question in run.questions] == ["Pay 9,500.00 for Frames 7?"]

    async def paid():
        done = [e.data for e in await stack.events(run, "effect") if e.data["state"] == "done"]
        return [each["arguments"]["invoice"]["supplier"] for each in done]

    assert await paid() == ["Tyres"]
    run = await stack.answer(run, True)
    assert await paid() == ["Tyres", "Frames"]
    assert sorted(run.output["paid"]) == ["Frames 7", "Tyres 101"]
    assert run.output["unpaid"] == {"Bells 33": "the amount is not positive"}


def test_invoice_is_sent_again_under_the_same_key_when_the_bank_is_down():
    tries = Counter()

    def flaky_bank(invoice):
        tries[effect_key()] += 1
        if tries[effect_key()] == 1:
            raise ConnectionError
        return "receipt"

    invoices = [{"supplier": "Tyres", "number": str(n), "cents": 100} for n in range(20)]
    skill = INVOICES / "skills/pay-invoices"
    result = run_skill(skill, {"invoices": invoices}, effects={"transfer": flaky_bank})
    assert len(result.output["paid"]) == 20
    assert list(tries.values()) == [2] * 20


def test_release_notes_runs_its_script_without_approval_and_reads_its_style(model):
    commits = "feat(csv): export\nfix: crash on start\nchore: tidy\nwip"
    group = {"path": "scripts/group.py", "stdin": commits}
    model.script(
        call("run_script", **group),
        call("run_script", **group, arguments=["1.4.2"]),
        call("read_file", path="references/style.md"),
        "# 1.5.0",
    )
    assert answer_of(run_skill(NOTES, {"messages": f"We are on 1.4.2:\n{commits}"})) == "# 1.5.0"
    failure, groups, style = model.results()
    assert "Give the current version" in failure
    assert json.loads(groups.splitlines()[0]) == {
        "version": "1.5.0",
        "new": ["export"],
        "fixed": ["crash on start"],
        "unclear": ["wip"],
    }
    assert style.startswith("# Style of release notes")
    assert skills_ref.validate(NOTES) == []
