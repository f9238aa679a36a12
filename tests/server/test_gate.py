import pytest
from pydantic import ValidationError

from stepwell.server.langgraph.runs.options import RunRequest
from tests.support.server import serving, start_server

JSON = {"content-type": "application/json"}
CHAT = "https://chat.example.com"


async def test_limits_on_size_rate_and_origin(own_stack):
    stack = await own_stack(max_body_bytes=2000, requests_per_minute=5, cors_origins=CHAT)
    async with serving(stack, start_server(stack.cluster)) as served:
        http = await served.http()

        async def without_a_length():
            for _ in range(3):
                yield b" " * 1000

        for path in ("/v1/erase", "/mcp"):
            for body in (b" " * 2001, without_a_length()):
                assert (await http.post(path, content=body, headers=JSON)).status_code == 413

        # Enough to pass the limit even if a new minute begins meanwhile.
        replies = [await http.get("/info", headers={"origin": CHAT}) for _ in range(4)]
        assert (replies[0].status_code, replies[-1].status_code) == (200, 429)
        assert 1 <= int(replies[-1].headers["retry-after"]) <= 120
        assert replies[-1].headers["access-control-allow-origin"] == CHAT
        assert (await (await served.http()).get("/info")).status_code == 200

        anyone = await served.client({"access-control-request-method": "POST"})
        for origin, allowed in ((CHAT, CHAT), ("https://example.com", None)):
            preflight = await anyone.options("/v1/erase", headers={"origin": origin})
            assert preflight.headers.get("access-control-allow-origin") == allowed


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"user": "u1", "dry_run": true}', 422, "does not support 'dry_run'"),
        (b'{"user": 7}', 422, "user: input should be a valid string"),
        (b"{}", 422, "user: field required"),
        (b"[]", 422, "should be a JSON object"),
        (b"", 422, "should be a JSON object"),
        (b'{"user": ', 400, "not JSON"),
        (b'{"user": NaN}', 400, "not JSON"),
        (rb'{"user": "\ud800"}', 400, "not JSON"),
        (b'{"user": "\xff"}', 400, "not JSON"),
        pytest.param(b"[" * 100_000, 400, "not JSON", id="deep"),
    ],
)
async def test_malformed_body_is_refused_with_its_cause(served, body, status, cause):
    reply = await (await served.http()).post("/v1/erase", content=body, headers=JSON)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


async def test_body_with_a_byte_order_mark_is_read(served):
    body = '{"user": "u1"}'.encode("utf-8-sig")
    assert (await (await served.http()).post("/v1/erase", content=body, headers=JSON)).is_success


async def test_unknown_query_parameter_is_refused_by_name(served):
    reply = await (await served.http()).get("/v1/memories", params={"newest": "1"})
    assert reply.status_code == 422
    assert "'newest'" in reply.json()["detail"]


async def test_user_or_groups_outside_their_headers_are_refused_with_the_header(served):
    http = await served.http()
    in_query = await http.get("/v1/memories", params={"user": "u2"})
    in_body = await http.post("/v1/memories/recall", json={"query": "tea", "groups": ["ops"]})
    assert (in_query.status_code, in_body.status_code) == (422, 422)
    assert "x-stepwell-user" in in_query.text and "x-stepwell-groups" in in_body.text


@pytest.mark.parametrize(("path", "status"), [("/v1/memory", 404), ("/v1/erase", 405)])
async def test_unknown_route_is_named_with_where_to_look(served, path, status):
    reply = await (await served.http()).get(path)
    assert reply.status_code == status
    assert f"'GET {path}'. GET /openapi.json" in reply.json()["detail"]


async def test_service_names_any_user_and_groups_in_headers(served):
    user, group = "Zoë, 100% 名", "a,b"
    await served.stack.app.memory.remember("Likes tea", user=user)
    await served.stack.app.memory.remember("Drinks tea at four", group=group)
    http = await served.http("service", acting_for=user)
    groups = {"x-stepwell-groups": "ops, a%2Cb"}
    found = await http.post("/v1/memories/recall", json={"query": "tea"}, headers=groups)
    assert {(memory["user"], memory["group"]) for memory in found.json()} == {
        (user, None),
        (None, group),
    }


@pytest.mark.parametrize(
    ("holder", "headers", "status"),
    [
        ({"user": "u1"}, [("x-stepwell-user", "u1")], 200),
        ({"user": "u1"}, [("x-stepwell-user", "u2")], 403),
        ({"user": "u1", "groups": ["a"]}, [("x-stepwell-groups", "a,b")], 403),
        ({"role": "admin"}, [("x-stepwell-user", "")], 422),
        ({"role": "service"}, [("x-stepwell-user", "%ff")], 422),
        ({"role": "service"}, [("x-stepwell-user", "u1"), ("x-stepwell-user", "u2")], 422),
    ],
)
async def test_headers_never_widen_what_a_key_reaches(served, holder, headers, status):
    http = await served.http(**holder)
    assert (await http.get("/v1/questions", headers=headers)).status_code == status


@pytest.mark.parametrize(
    "fields", [{"stream_mode": [0] * 1000}, dict.fromkeys(map(str, range(1000)))]
)
def test_body_with_a_fault_in_each_item_is_refused_without_an_error_for_each(fields):
    with pytest.raises(ValidationError) as raised:
        RunRequest.model_validate({"assistant_id": "any"} | fields)
    assert raised.value.error_count() <= 100
