from functools import partial

import pytest

from stepwell.client.inspector import inspect
from stepwell.skills.checks.checking import check_skills
from tests.support.skill_folders import document, graph_source, write

WHEN = "Use when a deploy fails its health check."
SOUND = "1. Run the check.\n2. Revert the release.\n3. If that fails, page the on-call engineer."
EFFECT = "from stepwell import effect\n@effect\ndef pay(): ..."


async def kinds(tmp_path, description=WHEN, body=SOUND, files=None):
    write(tmp_path / "a", {"SKILL.md": document("a", description, body), **(files or {})})
    [report] = await check_skills(tmp_path, None)
    assert report.ok
    return [warning.partition(":")[0] for warning in report.warnings]


@pytest.mark.parametrize(
    ("kind", "skill"),
    [
        ("Fact store", {"body": "The office is in Lyon. It has 40 desks. Parking costs 5 euros."}),
        ("Fact store", {"body": "# Plans\n| Plan | Price |\n|--|--|\n| A | 5 |\n| B | 9 |"}),
        ("Fact store", {"body": "- Support: 9 to 5\n- Start date: May\n- Region: EU"}),
        ("Fact store", {"body": "1. Mars is red.\n2. Venus is hot.\n3. Earth has one moon."}),
        ("Fact store", {"body": "ARR - yearly revenue\nNPS - loyalty\nCAC - cost of a sale"}),
        ("Fact store", {"body": "Holidays? You get 25. Payday? Your pay is due in May. " * 2}),
        ("No activation boundary", {"description": "Helps with various things."}),
        ("No activation boundary", {"description": "Deployment tools."}),
        ("No activation boundary", {"description": "Use this skill for anything."}),
        ("No failure handling", {"body": "1. Drop the table.\n2. Load the dump."}),
        ("No failure handling", {"body": "1. Stop the service.\n2. Check if it is down."}),
        ("No failure handling", {"body": "- Upload the new key.\n- Delete the old one."}),
        ("No failure handling", {"body": "Build the image. Then push it to the registry."}),
        ("No failure handling", {"body": "", "files": {"graph.py": graph_source(1, EFFECT)}}),
        ("Broken reference", {"body": "Read [the guide](guide.md#top) first."}),
        ("Broken reference", {"body": "Read [the guide](../b/guide.md) first."}),
        ("Broken reference", {"body": "Run `python scripts/go.py`. If it fails, stop."}),
    ],
)
async def test_each_fault_gets_its_own_hint_and_no_other(tmp_path, kind, skill):
    assert await kinds(tmp_path, **skill) == [kind]


@pytest.mark.parametrize(
    "skill",
    [
        {},
        {"description": "Extract text and tables from PDF files, fill in forms and merge pages."},
        {"description": "Refunds.", "files": {"skill.toml": 'examples = ["my money back"]'}},
        {"description": "Refunds.", "body": "## When to use\nAsk for the order."},
        {"description": "Refund an order.", "files": {"graph.py": graph_source()}},
        {"body": "Our tone is warm. Headings are short. Lines have 80 characters. Write plainly."},
        {"body": "You are a tutor. Pupils are 9. Lessons are short. Praise is specific."},
        {"body": "Use these. Keep them current.\n" * 2 + "| JSON | orjson |\n" * 60},
        {"body": "Write in short sentences. Avoid jargon. Keep headings under 8 words."},
        {"description": "Build a traceable matrix from requirements to planned evidence."},
        {"body": "See [a](https://example.com/a.md), [b](#b), [c]({dir}/c.md), `[d](d.md)`."},
        {"body": "Read [it](references/my%20notes.md).", "files": {"references/my notes.md": ""}},
        {"body": "Use references/*.md, assets/<name>.png.\n```\n[a](b.md)\n```"},
        {"body": "Edit app/assets/logo.png."},
        {"body": 'Set API_KEY="your-api-key-1a2b", token = os.environ["S3_TOKEN"], sk-' + "x" * 30},
        {"body": "Use postgres://app:password@db/x and token=args.oauth2token"},
    ],
)
async def test_ordinary_skills_get_no_hint(tmp_path, skill):
    assert await kinds(tmp_path, **skill) == []


@pytest.mark.parametrize(
    "secret",
    [
        "AKIA" + "Q7ZK2M4N6P8R1T3V",
        "ghp_" + "a1B2c3" * 6,
        "sk-" + "proj-" + "a1B2c3" * 6,
        "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIE",
        "postgres://app:" + "Zr7kq2Lm@db.internal/x",
        'DB_PASSWORD = "' + 'k9Xv2mQ7pL4z"',
    ],
    ids=range(6),
)
async def test_secret_is_located_but_never_repeated(tmp_path, skills, secret):
    notes = f"Notes\n{secret}\n".encode("utf-16")
    write(tmp_path / "a", {"SKILL.md": document("a", WHEN), "notes.txt": notes})
    [report] = await check_skills(tmp_path, None)
    [warning] = report.warnings
    assert warning.startswith("Secret: notes.txt, line 2")
    assert secret[-8:] not in warning
    assert (await skills.publish(tmp_path))[0].warnings == [warning]


async def test_secret_is_located_in_a_file_whose_encoding_cannot_be_told(tmp_path):
    notes = "10 m³ at 5°C ±2\nAKIA".encode("cp1252") + b"Q7RT5KD3MZ8PL2XC\n"
    write(tmp_path / "a", {"SKILL.md": document("a", WHEN), "notes.txt": notes})
    [report] = await check_skills(tmp_path, None)
    [warning] = report.warnings
    assert warning.startswith("Secret: notes.txt, line 2")


async def test_overlapping_boundaries_name_each_other(tmp_path):
    files = {
        "refund/SKILL.md": document("refund", "Use when a customer wants a refund for an order."),
        "repay/SKILL.md": document("repay", "Refunds orders. Use when customers ask for refunds."),
        "track/SKILL.md": document("track", "Use when a customer asks where a parcel is."),
        "x/SKILL.md": document("x", WHEN),
        "x/skill.toml": 'examples = ["Undo it"]',
        "y/SKILL.md": document("y", "Use when an edit to a page was a mistake."),
        "y/skill.toml": 'examples = ["undo it"]',
    }
    reports = await check_skills(write(tmp_path, files), None)
    rivals = {report.name: [text.split("'")[1] for text in report.warnings] for report in reports}
    assert rivals == {"refund": ["repay"], "repay": ["refund"], "track": [], "x": ["y"], "y": ["x"]}


async def test_check_refuses_what_publishing_refuses_and_runs_code_only_if_asked(tmp_path):
    marker = tmp_path / "ran"
    files = {
        "a/graph.py": f"open({str(marker)!r}, 'w').close()",
        "b/graph.py": "def broken(:",
        "c/SKILL.md": document("c"),
        "c/skill.toml": "memry = 1",
        "d/graph.py": graph_source(),
    }
    write(tmp_path, files)
    assert [r.ok for r in await check_skills(tmp_path, None)] == [True, False, False, True]
    assert not marker.exists()
    reports = await check_skills(tmp_path, partial(inspect, seconds=60))
    assert [report.ok for report in reports] == [False, False, False, True]
