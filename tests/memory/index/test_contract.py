"""What both back ends must do alike."""

import asyncio
import copy

import pytest

from stepwell import ConflictError
from stepwell.memory.index.backends.edge import EdgeBackend
from stepwell.memory.index.filters import Equals, Filter, HasId, Missing, OneOf, Range, all_of
from stepwell.memory.index.index import Index
from stepwell.memory.index.points import Point, Schema, point_id

SCHEMA = Schema(
    "notes", {"owner": "tenant", "tags": "keyword", "n": "integer", "at": "float", "done": "bool"}
)
EVERYTHING = Filter()


def note(n, text=None, **payload):
    return Point(point_id(n), {"n": n, "owner": "a", **payload}, text)


async def numbers(collection, where=EVERYTHING):
    return sorted([point.payload["n"] async for point in collection.scroll(where)])


async def found(collection, query, where=EVERYTHING):
    scores = await collection.scores(query, where, depth=10)
    best_first = sorted(scores, key=lambda id: -scores[id].cosine - scores[id].bm25)
    return [point.payload["n"] for point in await collection.get(best_first)]


def with_another_embedder(backend, embedder):
    """The real model under another name, with its vectors cut short."""
    other = copy.copy(embedder)
    other.name, other.dimensions = "shorter", 128

    async def embed(texts):
        return [vector[:128] for vector in await embedder.embed(texts)]

    async def embed_query(text):
        return (await embedder.embed_query(text))[:128]

    other.embed, other.embed_query = embed, embed_query
    return Index(backend, other)


@pytest.fixture
def notes(index):
    return index.collection(SCHEMA)


async def test_points_come_back_as_stored_in_the_order_asked_for(notes):
    points = [note(1, "one", nested={"a": [1, None]}), note(2), Point(point_id(3), {}, "a", "b")]
    await notes.upsert(points)
    assert await notes.get([point_id(n) for n in (3, 9, 1, 2)]) == [points[2], *points[:2]]


async def test_filters_select_the_same_points_for_scroll_count_and_search(notes):
    await notes.upsert(
        [
            note(1, "one", tags=["x", "y"], at=1.5, done=True),
            note(2, "two", tags=[], at=2.5),
            note(3, "three", tags=["y"], owner="b"),
        ]
    )
    for where, expected in [
        (all_of(Equals("owner", "a")), [1, 2]),
        (all_of(Equals("done", True)), [1]),
        (all_of(OneOf("tags", ["y", "z"])), [1, 3]),
        (all_of(OneOf("n", [2, 3])), [2, 3]),
        (all_of(OneOf("tags", [])), []),
        (all_of(HasId([])), []),
        (all_of(Missing("tags")), [2]),
        (all_of(Range("at", gt=1.5)), [2]),
        (Filter(must_not=[Range("at", lte=1.5)]), [2, 3]),
        (Filter(any=[Equals("n", 1), all_of(Equals("owner", "b"), Equals("tags", "y"))]), [1, 3]),
    ]:
        assert await numbers(notes, where) == expected, where
        assert await notes.count(where) == len(expected), where
        assert sorted(await found(notes, "one two three", where)) == expected, where


@pytest.mark.parametrize(
    "condition",
    [
        Equals("undeclared", "a"),
        OneOf("undeclared", []),
        Missing("undeclared"),
        Equals("at", 1),
        Equals("n", True),
        OneOf("n", ["1"]),
        Range("tags", gt=0),
    ],
)
@pytest.mark.parametrize("backend", ["edge"], indirect=True)
async def test_a_filter_without_a_fitting_index_is_refused_even_where_it_would_work(
    notes, condition
):
    where = Filter(any=[Equals("n", 1), Filter(must_not=[condition])])
    for refused in (
        numbers(notes, where),
        notes.count(where),
        notes.delete(where),
        notes.set_payload(where, {"n": 2}),
        notes.upsert([note(1)], only_if=where),
        notes.distinct("tags", where, limit=1),
        notes.scores("tea", where, depth=1),
        notes.scores("tea", EVERYTHING, depth=1, corpus=where),
        notes.likeness(note(1), [], corpus=where),
    ):
        with pytest.raises(ValueError, match=f"'notes' uses '{condition.field}'.*Add it"):
            await refused


async def test_an_index_that_is_declared_later_covers_the_older_points(index):
    await index.collection(Schema("notes")).upsert([note(1, tags=["x"]), note(2), note(3)])
    notes = index.collection(SCHEMA)
    assert await numbers(notes, all_of(Range("n", lt=3), Missing("tags"))) == [2]


async def test_scroll_and_delete_go_past_one_page(notes):
    await notes.upsert([note(n) for n in range(700)])
    assert await numbers(notes) == list(range(700))
    assert await notes.delete(all_of(Range("n", gte=2))) == 698
    assert await numbers(notes) == [0, 1]


async def test_distinct_gives_only_the_values_of_live_matches(notes):
    await notes.upsert(
        [note(1, tags=["x", "y"]), note(2, tags=["z"], owner="b"), note(3, tags=["w"])]
    )
    await notes.delete(all_of(Equals("n", 3)))
    assert sorted(await notes.distinct("tags", all_of(Equals("owner", "a")), limit=9)) == ["x", "y"]


async def test_set_payload_changes_only_its_keys_on_its_matches(notes):
    await notes.upsert([note(1, "one", at=1.0), note(2, "two")])
    await notes.set_payload(all_of(Equals("n", 1)), {"tags": ["new"]})
    await notes.set_payload(all_of(Equals("n", 9)), {"tags": ["none"]})
    assert await notes.get([point_id(1), point_id(2)]) == [
        note(1, "one", at=1.0, tags=["new"]),
        note(2, "two"),
    ]


async def test_insert_keeps_the_first_and_only_if_guards_a_replacement(notes):
    await asyncio.gather(notes.insert([note(1, at=1.0)]), notes.count(EVERYTHING))
    await notes.insert([note(1, at=2.0), note(2, at=2.0)])
    await notes.upsert([note(n, at=3.0) for n in (1, 2, 3)], only_if=all_of(Range("at", gt=1.5)))
    points = await notes.get([point_id(n) for n in (1, 2, 3)])
    assert [point.payload["at"] for point in points] == [1.0, 3.0, 3.0]


async def test_a_point_replaced_without_text_is_no_longer_found(notes):
    await notes.upsert([note(1, "apples")])
    await notes.upsert([note(1)])
    assert await found(notes, "apples") == []


async def test_search_finds_by_meaning_and_by_words_and_gives_both_scores(notes):
    await notes.upsert(
        [note(1, "My puppy is ill"), note(2, "Error ZX81 in billing"), note(3, "Hi")]
    )
    assert (await found(notes, "sick dog"))[0] == 1
    assert (await found(notes, "zx81"))[0] == 2
    by_meaning = (await notes.scores("sick dog", EVERYTHING, depth=3))[point_id(1)]
    by_words = (await notes.scores("zx81", EVERYTHING, depth=3))[point_id(2)]
    assert by_meaning.bm25 == 0
    assert 0.5 < by_meaning.cosine < 1
    assert by_words.bm25 > 0


@pytest.mark.parametrize(
    ("query", "expected"),
    [("東京", 1), ("烤鸭", 2), ("猫", 3), ("ﾃﾞｰﾀ", 4), ("sql", 4), ("cafe", 5)],
)
async def test_words_are_found_in_any_script(notes, query, expected):
    texts = [
        "東京都に住んでいます",
        "我喜欢吃北京烤鸭",
        "他有一只猫。",
        "SQLデータベース",
        "Le Café",
    ]
    await notes.upsert([note(n, text) for n, text in enumerate(texts, 1)])
    scores = await notes.scores(query, EVERYTHING, depth=10)
    assert max(scores, key=lambda id: scores[id].bm25) == point_id(expected)
    assert scores[point_id(expected)].bm25 > 0


async def test_what_others_store_does_not_move_a_score(notes):
    mine = all_of(Equals("owner", "a"))
    await notes.upsert([note(1, "merger with Initech"), note(2, "lunch")])
    before = await notes.scores("Initech", mine, depth=10)
    await notes.upsert([note(n, "Initech", owner="b") for n in range(3, 9)])
    after = await notes.scores("Initech", mine, depth=10)
    assert after[point_id(1)].bm25 == before[point_id(1)].bm25 > 0


async def test_a_stored_point_is_a_query_without_being_embedded_again(index, notes, monkeypatch):
    points = [note(1, "My puppy is ill"), note(2, "The dog is sick"), note(3, "Tax is due")]
    await notes.upsert(points)
    ids = [point.id for point in points]
    embedded = await notes.scores(points[0].text, EVERYTHING, depth=3)
    monkeypatch.setattr(index.embedder, "embed_query", lambda _: pytest.fail("it was embedded"))
    stored = await notes.likeness(points[0], ids, corpus=EVERYTHING)
    for id in ids:
        assert stored[id].cosine == pytest.approx(embedded[id].cosine, abs=0.03)
        assert stored[id].bm25 == pytest.approx(embedded[id].bm25)
    assert await notes.likeness(note(9, "gone"), ids, corpus=EVERYTHING) == {}


async def test_another_format_is_refused_even_for_indexing_again(backend, index, notes):
    await notes.upsert([note(1)])
    await backend.relabel("notes", (await backend.label("notes"))._replace(format=2))
    for refused in (index.collection(SCHEMA).count(EVERYTHING), index.reindex_some("notes")):
        with pytest.raises(ConflictError, match=r"format 2.*reads format 1"):
            await refused


@pytest.mark.parametrize(
    ("label", "cause"), [('{"format": 2, "models": []}', "format 2"), ("{}", "not made by")]
)
def test_embedded_qdrant_opens_no_files_of_another_format(tmp_path, label, cause):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/label.json").write_text(label)
    with pytest.raises(ConflictError, match=cause):
        EdgeBackend(tmp_path)


async def test_another_embedder_is_refused_until_the_collection_is_indexed_again(
    backend, embedder, notes
):
    await notes.upsert(
        [note(0, "My puppy is ill"), note(1), *(note(n, f"{n}") for n in range(2, 99))]
    )
    other = with_another_embedder(backend, embedder)
    moved = other.collection(SCHEMA)
    assert await other.reindex_some("notes") == 64
    for refused in (found(moved, "dog"), moved.upsert([note(100, "new")])):
        with pytest.raises(ConflictError, match=r"MiniLM.*shorter.*stepwell memory reindex"):
            await refused
    assert (await found(notes, "sick dog"))[0] == 0, "half way, the old embedder still serves"
    assert await moved.delete(all_of(Equals("n", 98))) == 1, "and erasure needs no embedder"

    while await other.reindex_some("notes"):
        pass
    assert await other.embedders() == {"notes": "shorter"}
    assert (await found(moved, "sick dog"))[0] == 0
    assert len(await moved.scores("dog", EVERYTHING, depth=200)) == 97
    assert await moved.count(EVERYTHING) == 98


async def test_texts_without_a_word_are_indexed_again_too(backend, embedder, notes):
    await notes.upsert([note(1, "?!"), note(2, ""), note(3)])
    other = with_another_embedder(backend, embedder)
    assert [await other.reindex_some("notes") for _ in range(2)] == [2, 0]
    assert sorted(await found(other.collection(SCHEMA), "?!")) == [1, 2]
