COLLECTION = "policies/2026 ü"


async def test_admin_ingests_and_only_readers_retrieve(served):
    admin = await served.http()
    documents = [{"id": "a/refunds", "text": "Refunds are given within 30 days."}]
    batch = {"collection": COLLECTION, "documents": documents, "readers": ["support"]}
    assert (await admin.post("/v1/knowledge/documents", json=batch)).json()["added"] == 1
    [summary] = (await admin.get("/v1/knowledge/collections")).json()
    assert summary["name"] == COLLECTION

    async def sources(http):
        query = {"collection": COLLECTION, "query": "refund window"}
        return [p["source"] for p in (await http.post("/v1/knowledge/retrieve", json=query)).json()]

    reader = await served.http(user="u1", groups=["support"])
    assert await sources(reader) == ["a/refunds"]
    assert await sources(await served.http(user="u2")) == []
    assert [m["query"] for m in (await admin.get("/v1/knowledge/misses")).json()] == [
        "refund window"
    ]

    where = {"collection": COLLECTION}
    document = where | {"source": "a/refunds"}
    assert (await reader.post("/v1/knowledge/documents", json=batch)).status_code == 403
    assert (await reader.delete("/v1/knowledge/documents", params=document)).status_code == 403
    assert len((await admin.get("/v1/knowledge/documents", params=where)).json()) == 1
    assert (await admin.delete("/v1/knowledge/documents", params=document)).status_code == 204
    assert (await admin.get("/v1/knowledge/documents", params=where)).json() == []


async def test_a_document_keeps_its_readers_until_it_is_sent_as_public(served):
    admin, batch = await served.http(), {"collection": "c", "documents": [{"id": "a", "text": "A"}]}
    for terms, readers in ({"readers": ["hr"]}, ["hr"]), ({}, ["hr"]), ({"public": True}, None):
        await admin.post("/v1/knowledge/documents", json=batch | terms)
        [listed] = (await admin.get("/v1/knowledge/documents?collection=c")).json()
        assert listed["readers"] == readers


async def test_no_request_ingests_a_file_of_the_server(served, tmp_path):
    (tmp_path / "private.md").write_text("Only for this machine.")
    admin = await served.http()
    for documents in (str(tmp_path), [str(tmp_path / "private.md")]):
        batch = {"collection": "c", "documents": documents}
        assert (await admin.post("/v1/knowledge/documents", json=batch)).status_code == 422
