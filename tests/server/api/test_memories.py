def texts(reply):
    assert reply.status_code == 200, reply.text
    return [memory["text"] for memory in reply.json()]


async def test_memory_is_kept_superseded_recalled_and_forgotten(served):
    http = await served.http(user="u1")
    for text, since in (("Works at Acme", "2025-03-01"), ("Works at Globex", "2025-06-01")):
        memory = {"text": text, "key": "employer", "valid_from": since}
        newest = (await http.post("/v1/memories", json=memory)).json()

    assert texts(await http.get("/v1/memories")) == ["Works at Globex"]
    assert len(texts(await http.get("/v1/memories/history", params={"key": "employer"}))) == 2
    april = {"query": "where do they work?", "as_of": "2025-04-01"}
    assert texts(await http.post("/v1/memories/recall", json=april)) == ["Works at Acme"]

    assert (await http.delete(f"/v1/memories/{newest['id']}")).status_code == 204
    assert (await http.delete(f"/v1/memories/{newest['id']}")).status_code == 404


async def test_group_memory_is_for_its_members(served):
    member, other = await served.http(user="u1", groups=["ops"]), await served.http(user="u2")
    shared = {"text": "Deploys are on Tuesdays", "group": "ops"}
    assert (await member.post("/v1/memories", json=shared)).status_code == 200
    assert (await other.post("/v1/memories", json=shared)).status_code == 403
    assert (await other.get("/v1/memories", params={"group": "ops"})).status_code == 403
    query = {"query": "when are deploys?"}
    assert texts(await member.post("/v1/memories/recall", json=query)) == [shared["text"]]
    assert texts(await other.post("/v1/memories/recall", json=query)) == []


async def test_key_that_names_no_user_is_told_which_header_to_send(served):
    reply = await (await served.http("service")).get("/v1/memories")
    assert reply.status_code == 422
    assert "x-stepwell-user" in reply.json()["detail"]


async def test_user_erases_only_themselves_and_an_admin_anyone(served):
    for user in ("u1", "u2"):
        await served.stack.app.memory.remember("Likes tea", user=user)
    http, admin = await served.http(user="u1"), await served.http()
    assert (await http.post("/v1/erase", json={"user": "u2"})).status_code == 403
    assert (await http.post("/v1/erase", json={"user": "u1"})).json()["memories"] == 1
    assert (await admin.post("/v1/erase", json={"user": "u2"})).json()["memories"] == 1
    unknown = (await admin.post("/v1/erase", json={"user": "U1"})).json()
    assert not unknown["found"] and unknown["summary"].startswith("Nothing is held")
    assert unknown["remains"] and "BGREWRITEAOF" in unknown["to_do"][0]
