import os
import shutil

import pytest

from stepwell import InvalidInputError, NotFoundError

POLICY = "# Refunds\n\nThirty days.\n\n# Shipping\n\nA week by sea."


async def sources(knowledge):
    return [document.source for document in await knowledge.list("c")]


async def texts(knowledge, **options):
    return {passage.text for passage in await knowledge.retrieve("c", "anything", k=50, **options)}


def counts(report):
    return report.added, report.updated, report.unchanged, report.removed, report.embedded


async def test_ingesting_again_embeds_what_changed_and_drops_what_was_deleted(knowledge, folder):
    docs = folder({"sub/policy.md": POLICY, "old.txt": "Old", "same.txt": "Same"})
    assert counts(await knowledge.ingest(docs, "c")) == (3, 0, 0, 0, 4)
    assert counts(await knowledge.ingest(docs, "c")) == (0, 0, 3, 0, 0)
    folder({"sub/policy.md": POLICY.replace("Thirty", "Sixty")})
    (docs / "old.txt").unlink()
    assert counts(await knowledge.ingest(docs, "c")) == (0, 1, 1, 1, 1)
    assert await sources(knowledge) == ["same.txt", "sub/policy.md"]
    assert await texts(knowledge) == {
        "Same",
        "# Refunds\n\nSixty days.",
        "# Shipping\n\nA week by sea.",
    }


async def test_a_file_saved_another_way_is_unchanged(knowledge, folder):
    await knowledge.ingest(folder({"POLICY.MD": POLICY}), "c")
    docs = folder({"POLICY.MD": POLICY.replace("\n", " \r\n").encode("utf-16")})
    assert counts(await knowledge.ingest(docs, "c")) == (0, 0, 1, 0, 0)


async def test_a_guessed_encoding_is_named(knowledge, folder):
    docs = folder({"a.txt": "Café".encode("cp1252"), "b.txt": "Café".encode("utf-16")})
    [note] = (await knowledge.ingest(docs, "c")).notes
    assert "guessed for a.txt (cp1252)." in note


async def test_empty_files_share_one_note(knowledge, folder):
    report = await knowledge.ingest(folder({f"{name}.py": "" for name in "abcde"}), "c")
    assert report.notes == ["There is no text in a.py, b.py, c.py and 2 more."]


async def test_a_new_page_moves_the_citations_without_embedding_them(knowledge, folder, pdf):
    await knowledge.ingest(folder({"a.pdf": pdf("Refunds take thirty days.")}), "c")
    report = await knowledge.ingest(
        folder({"a.pdf": pdf("Cover", "Refunds take thirty days.")}), "c"
    )
    [passage] = await knowledge.retrieve("c", "refund", k=1)
    assert (report.embedded, passage.source, passage.page) == (1, "a.pdf", 2)


async def test_other_folders_files_and_dicts_never_cost_a_document(knowledge, folder):
    first = folder({"README.md": "First", "sub/a.md": "A"}, "first")
    await knowledge.ingest(first, "c")
    await knowledge.ingest([{"id": "note", "text": "Note"}], "c")
    await knowledge.ingest(folder({"b.md": "B"}, "single") / "b.md", "c")
    report = await knowledge.ingest(folder({"README.md": "Second"}, "second"), "c")
    await knowledge.ingest([{"id": 7, "text": "Seven"}], "c")
    assert (await knowledge.ingest(first, "c")).removed == 0
    assert await texts(knowledge) == {"First", "A", "Note", "B", "Second", "Seven"}
    assert "same names" in report.notes[0]


async def test_one_file_of_a_folder_is_updated_in_its_place(knowledge, folder):
    await knowledge.ingest(folder({"sub/a.md": "Old", "b.md": "B"}), "c")
    await knowledge.ingest(folder({"sub/a.md": "New"}) / "sub" / "a.md", "c")
    assert await sources(knowledge) == ["b.md", "sub/a.md"]
    assert await texts(knowledge) == {"New", "B"}


async def test_a_moved_folder_replaces_itself_but_a_vanished_stranger_stays(knowledge, folder):
    stranger = folder({"a.md": "Stranger"}, "stranger")
    docs = folder({"a.md": "A", "b.md": "B", "c.md": "Old"})
    for each in (stranger, docs):
        await knowledge.ingest(each, "c")
    shutil.rmtree(stranger)
    docs.rename(docs.with_name("moved"))
    await knowledge.ingest(folder({"c.md": "New"}, "moved"), "c")
    assert await sources(knowledge) == ["a.md", "a.md", "b.md", "c.md"]
    assert await texts(knowledge) == {"Stranger", "A", "B", "New"}


async def test_a_mistyped_or_emptied_folder_changes_nothing(knowledge, folder):
    docs = folder({"a.md": "A"})
    await knowledge.ingest(docs, "c")
    (docs / "a.md").unlink()
    for path, cause in ((docs, "holds no documents"), (docs / "typo", "no file"), ("", "no file")):
        with pytest.raises(InvalidInputError, match=cause):
            await knowledge.ingest(path, "c")
    assert await texts(knowledge) == {"A"}


async def test_an_unreadable_file_is_named_and_keeps_its_earlier_version(knowledge, folder, pdf):
    await knowledge.ingest(folder({"a.pdf": pdf("Earlier")}), "c")
    docs = folder(
        {"a.pdf": b"junk", "b.md": "B", "big.txt": "", "rows.csv": "a\n" + "1\n" * 50_001}
    )
    os.truncate(docs / "big.txt", 50_000_001)
    os.mkfifo(docs / "pipe.txt")
    report = await knowledge.ingest(docs, "c")
    reasons = {omission.source: omission.reason for omission in report.failed}
    assert "earlier version stays" in reasons["a.pdf"]
    assert "50 MB" in reasons["big.txt"]
    assert "50,000 rows" in reasons["rows.csv"]
    assert "not a file" in reasons["pipe.txt"]
    assert await texts(knowledge) == {"Earlier", "B"}


async def test_secrets_hidden_files_and_outside_links_stay_out(knowledge, folder):
    private = [".env", ".git/notes.md", "prod.env", "secrets.yaml", "node_modules/x/README.md"]
    key = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64
    docs = folder({"a.md": "A", "key.txt": key, **dict.fromkeys(private, "Private")})
    outside = folder({"b.md": "Private"}, "outside")
    for name, target in (("out.md", outside / "b.md"), ("out", outside), ("env.md", docs / ".env")):
        (docs / name).symlink_to(target)
    (docs / "loop").symlink_to(docs)
    report = await knowledge.ingest(docs, "c")
    assert await texts(knowledge) == {"A"}
    assert "out.md is a link that leaves the folder." in [each.reason for each in report.skipped]
    with pytest.raises(InvalidInputError, match="secrets"):
        await knowledge.ingest(docs / ".env", "c")


async def test_any_file_name_can_be_ingested(knowledge, folder):
    names = ["返金 100%.md", os.fsdecode(b"caf\xe9.md"), "a\nb.md"]
    docs = folder(dict.fromkeys(names, "Text"))
    assert (await knowledge.ingest(docs, "c")).added == 3
    assert counts(await knowledge.ingest(docs, "c")) == (0, 0, 3, 0, 0)


async def test_readers_and_metadata_change_without_embedding(knowledge):
    document = {"id": "pay", "text": "Pay", "metadata": {"year": 2023}}
    await knowledge.ingest([document], "c", readers="hr")
    document["metadata"] = {"year": 2024}
    assert counts(await knowledge.ingest([document], "c", readers=["legal"])) == (0, 1, 0, 0, 0)
    assert await texts(knowledge, groups=["hr"]) == set()
    assert await texts(knowledge, groups=["legal"], where={"year": 2023}) == set()
    assert await texts(knowledge, groups=["legal"], where={"year": 2024}) == {"Pay"}
    assert counts(await knowledge.ingest([document], "c", public=True)) == (0, 1, 0, 0, 0)
    assert await texts(knowledge) == {"Pay"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": "b"}, "not a document"),
        ({"id": "b", "text": "B", "reader": "hr"}, "not a document"),
        ("b.md", "not a document"),
        ({"id": "a", "text": "Twin"}, "2 documents have the id 'a'"),
        ({"id": "", "text": "B"}, "at least 1 character"),
        ({"id": "b", "text": "B", "metadata": {"x": object()}}, "metadata"),
        ({"id": "b", "text": "B", "metadata": {"x": "x" * 20_000}}, "16,000 bytes"),
    ],
)
async def test_one_bad_dict_refuses_them_all(knowledge, bad, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await knowledge.ingest([{"id": "a", "text": "A"}, bad], "c")
    assert await knowledge.list() == []


async def test_documents_and_collections_can_be_removed_and_come_back(knowledge):
    documents = [{"id": "a", "text": "A"}, {"id": "b", "text": "B"}]
    await knowledge.ingest(documents, "c")
    assert await knowledge.remove("c", "a") == 1
    assert await texts(knowledge) == {"B"}
    assert [(each.name, each.documents) for each in await knowledge.list()] == [("c", 1)]
    with pytest.raises(NotFoundError, match="no document 'a'"):
        await knowledge.remove("c", "a")
    with pytest.raises(NotFoundError, match="no document None"):
        await knowledge.remove("c", None)
    assert await knowledge.remove_all("c") == 1
    with pytest.raises(NotFoundError, match="no collection 'c'"):
        await knowledge.retrieve("c", "B")
    assert counts(await knowledge.ingest(documents[:1], "c")) == (1, 0, 0, 0, 1)
    assert await texts(knowledge) == {"A"}


async def test_progress_is_reported_batch_by_batch(knowledge):
    seen = []
    documents = [{"id": str(n), "text": "Same"} for n in range(70)]
    await knowledge.ingest(documents, "c", progress=lambda *step: seen.append(step))
    assert seen == [(0, 70), (64, 70), (70, 70)]


async def test_a_runbook_gets_one_hint_once(knowledge, folder):
    steps = "\n".join(f"{n}. Run `kubectl apply -f {n}.yaml`." for n in range(1, 5))
    docs = folder({"rollback.md": f"# Runbook\n{steps}", "README.md": f"# Install\n{steps}"})
    [hint] = (await knowledge.ingest(docs, "c")).notes
    assert hint.startswith("Reads like a runbook: rollback.md. ")
    assert (await knowledge.ingest(docs, "c")).notes == []
