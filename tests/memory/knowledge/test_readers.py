"""Who may read a document widens only when an ingestion says so."""

import shutil
import textwrap

import pytest

from stepwell import InvalidInputError

FILES = {"pay.md": "Pay is monthly.", "leave.md": "Leave is long.", "old/rules.md": "Rules."}


def front(readers, text="Salaries."):
    return f"---\nreaders: {readers}\n---\n{text}"


async def readers(knowledge):
    return {it.source: it.readers for it in await knowledge.list("c")}


async def found(knowledge, *groups):
    return {it.source for it in await knowledge.retrieve("c", "pay", k=50, groups=groups)}


async def test_a_restricted_folder_stays_so_until_it_is_made_public(knowledge, folder):
    docs = folder(FILES)
    await knowledge.ingest(docs, "c", readers=["hr"])
    assert (await knowledge.ingest(docs, "c")).unchanged == 3
    folder({"pay.md": "Pay is weekly.", "new.md": "New.", "more/new.md": "Newer."})
    (docs / "leave.md").rename(docs / "holidays.md")
    [note] = (await knowledge.ingest(docs, "c")).notes
    assert "holidays.md" in note and "--public" in note
    await knowledge.ingest(folder({"alone.md": "Alone."}) / "alone.md", "c")
    assert (await found(knowledge), len(await found(knowledge, "hr"))) == (set(), 6)

    with pytest.raises(InvalidInputError, match="either public or"):
        await knowledge.ingest(docs, "c", readers=["hr"], public=True)
    assert (await knowledge.ingest(docs, "c", public=True)).embedded == 0
    assert len(await found(knowledge)) == 6


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
async def test_a_folder_that_is_moved_or_copied_keeps_its_readers(
    knowledge, folder, tmp_path, move
):
    await knowledge.ingest(docs := folder(FILES), "c", readers=["hr"])
    move(docs, tmp_path / "checkout")
    await knowledge.ingest(folder({"pay.md": "Pay is weekly.", "new.md": "New."}, "checkout"), "c")
    await knowledge.ingest(folder({"pay.md": "Pay is daily."}, "download") / "pay.md", "c")
    assert await found(knowledge) == set()


async def test_only_what_joins_restricted_files_is_restricted(knowledge, folder):
    docs = folder({"hr/pay.md": "Pay.", "faq/a.md": "A.", "faq/own.md": front("[hr]")})
    await knowledge.ingest(docs / "hr", "c", readers=["hr"])
    await knowledge.ingest(docs, "c")
    await knowledge.ingest(folder({"hr/new.md": "New pay.", "faq/b.md": "B."}), "c")
    await knowledge.ingest(folder({"other.md": "Other."}, "elsewhere"), "c")
    (docs / "hr/pay.md").rename(docs / "faq/moved.md")
    await knowledge.ingest(docs, "c")
    assert await found(knowledge) == {"faq/a.md", "faq/b.md", "other.md"}


@pytest.fixture
async def mixed(knowledge, folder):
    """An open folder with a restricted one in it."""
    docs = folder({"hr/pay.md": "Pay.", "hr/index.md": "Bonus.", "index.md": "Open."})
    await knowledge.ingest(docs / "hr", "c", readers=["hr"])
    await knowledge.ingest(docs, "c")
    return docs


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
async def test_a_subfolder_that_is_moved_or_copied_keeps_its_readers(
    knowledge, folder, mixed, move
):
    move(mixed / "hr", mixed / "people")
    folder({"people/pay.md": "More pay.", "people/new.md": "New.", "blog/index.md": "News."})
    await knowledge.ingest(mixed, "c")
    assert await found(knowledge) == {"index.md", "blog/index.md"}
    assert {"people/pay.md", "people/new.md"} <= await found(knowledge, "hr")


@pytest.mark.parametrize("part", ["", "docs/hr", "docs/hr/pay.md"])
async def test_a_copy_keeps_its_readers_from_whichever_level_it_is_ingested(
    knowledge, folder, mixed, tmp_path, part
):
    shutil.copytree(mixed, tmp_path / "checkout/docs")
    await knowledge.ingest(folder({"docs/hr/pay.md": "More pay."}, "checkout") / part, "c")
    assert await found(knowledge) == ({"index.md"} if part else {"index.md", "docs/index.md"})
    assert {it.text for it in await knowledge.retrieve("c", "pay", k=50)} == {"Open."}


async def test_a_link_to_a_restricted_file_or_a_copy_of_it_does_not_open_it(knowledge, mixed):
    (mixed / "latest.md").symlink_to("hr/pay.md")
    shutil.copy(mixed / "hr/index.md", mixed / "copy.md")
    await knowledge.ingest(mixed, "c")
    assert await found(knowledge) == {"index.md"}


async def test_a_new_folder_that_looks_like_an_open_one_opens_nothing(knowledge, folder, mixed):
    await knowledge.ingest(folder({"notes.md": "Open."}, "elsewhere"), "c")
    await knowledge.ingest(folder({"hr/new/notes.md": "Pay cuts."}) / "hr/new", "c")
    assert {it.text for it in await knowledge.retrieve("c", "pay", k=50)} == {"Open."}


async def test_files_that_leave_and_come_back_keep_their_readers(
    knowledge, folder, mixed, tmp_path
):
    (mixed / "hr").rename(tmp_path / "away")
    assert (await knowledge.ingest(mixed, "c")).removed == 2
    assert await readers(knowledge) == {"index.md": None}
    (tmp_path / "away").rename(mixed / "hr")
    [note] = (await knowledge.ingest(folder({"hr/new.md": "New."}), "c")).notes
    assert "hr/pay.md" in note
    assert (await found(knowledge), len(await found(knowledge, "hr"))) == ({"index.md"}, 4)

    assert await knowledge.remove_all("c") == 4
    await knowledge.ingest(mixed, "c")
    assert await found(knowledge) == {"index.md"}
    await knowledge.ingest(mixed, "c", public=True)
    assert len(await found(knowledge)) == 4


async def test_a_dict_keeps_its_readers_unless_it_or_the_call_names_others(knowledge):
    memo = {"id": "memo", "text": "Pay."}
    await knowledge.ingest([memo], "c", readers=["hr"])
    await knowledge.ingest([memo | {"text": "More pay."}, {"id": "new", "text": "New."}], "c")
    assert await readers(knowledge) == {"memo": ["hr"], "new": None}
    await knowledge.ingest([memo | {"readers": ["legal"]}], "c")
    assert await readers(knowledge) == {"memo": ["legal"], "new": None}


async def test_front_matter_narrows_and_never_widens(knowledge, folder):
    async def ingest(text, **options):
        report = await knowledge.ingest(folder({"pay.md": text}), "c", **options)
        return (await readers(knowledge))["pay.md"], len(report.notes)

    assert await ingest(front("[hr, legal]")) == (["hr", "legal"], 0)
    assert await ingest(front("[hr, sales]")) == (["hr"], 0)
    assert await ingest("Salaries.") == (["hr"], 0)
    assert await ingest(front("[hr, sales]"), readers=["sales", "ops"]) == (["sales"], 0)
    assert await ingest(front("hr"), readers=["sales"]) == ([], 1)
    assert await ingest(front("hr"), public=True) == (["hr"], 0)
    assert await found(knowledge) == set()


async def test_readers_narrow_wherever_a_document_names_them(knowledge, folder):
    files = {
        "toml.md": '+++\nreaders = ["hr"]\n+++\nPay.',
        "capital.md": "\ufeff---\r\nReaders:\r\n  - hr\r\n---\r\nPay.",
        "records.jsonl": '{"text": "Pay.", "metadata": {"readers": ["hr"]}}',
        "dicts.jsonl": '{"id": "a", "text": "Pay.", "readers": ["hr"]}\n{"readers": null}',
        "export.json": '{"readers": ["hr"], "articles": [{"text": "Pay."}]}',
        "plain.txt": front("[hr]"),
    }
    await knowledge.ingest(folder(files), "c")
    dicts = [
        {"id": "front", "text": front("[hr]")},
        {"id": "marked", "text": "\ufeff" + front("[hr]")},
        {"id": "metadata", "text": "Pay.", "metadata": {"readers": "hr"}},
    ]
    await knowledge.ingest(dicts, "c")
    assert (await found(knowledge), len(await found(knowledge, "hr"))) == (set(), 9)


async def test_readers_that_cannot_be_read_keep_a_document_out(knowledge, folder):
    unclear = [front(""), front("{hr: 1}"), front("[hr"), "---\nreaders: [hr]\nSalaries."]
    unclear += [f"<!-- Draft -->\n{front('[hr]')}", f"```markdown\n{front('[hr]')}\n```"]
    unclear += [textwrap.indent(front("[hr]"), "    "), "---\n\treaders: [hr]\n---\nSalaries."]
    report = await knowledge.ingest(folder({f"{n}.md": it for n, it in enumerate(unclear)}), "c")
    assert (report.added, ["readers" in it.reason for it in report.failed]) == (0, [True] * 8)
    for text in unclear:
        with pytest.raises(InvalidInputError, match="readers"):
            await knowledge.ingest([{"id": "a", "text": text}], "c")


async def test_new_readers_also_restrict_what_stays_of_a_file_that_failed(knowledge, folder, pdf):
    await knowledge.ingest(folder({"pay.pdf": pdf("Pay is monthly."), "a.md": "A."}), "c")
    report = await knowledge.ingest(folder({"pay.pdf": "junk"}), "c", readers=["hr"])
    assert [it.source for it in report.failed] == ["pay.pdf"]
    assert (await found(knowledge), await found(knowledge, "hr")) == (set(), {"pay.pdf", "a.md"})


async def test_an_ingestion_without_readers_does_not_undo_one_that_overtakes_it(
    knowledge, connection, monkeypatch
):
    memo, send = {"id": "memo", "text": "Pay."}, connection.request
    await knowledge.ingest([memo], "c")

    async def overtaken(path, body):
        if path.endswith("/write"):
            monkeypatch.undo()
            await knowledge.ingest([memo], "c", readers=["hr"])
        return await send(path, body)

    monkeypatch.setattr(connection, "request", overtaken)
    await knowledge.ingest([memo | {"text": "More pay."}], "c")
    assert (await found(knowledge), await found(knowledge, "hr")) == (set(), {"memo"})
