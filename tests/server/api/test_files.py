"""On a real server that reads 1 KB of a body, and gives a request 1 MB of memory."""

import asyncio
import os
from urllib.parse import quote, unquote, urlsplit

import httpx
import pytest

from stepwell.client.internal.server_app import ServerApp
from stepwell.core.errors import NotFoundError
from stepwell.runtime.access import readers
from stepwell.server import files
from tests.support.console import signed_in
from tests.support.deployment import PATIENCE
from tests.support.server import serving, start_server
from tests.support.workspaces import holders, texts

FILES = "/v1/threads/t/files"
ROOM = 40_000_000
LIMITS = {"max_body_bytes": 1024, "request_memory_bytes": 2**20, "workspace_bytes": ROOM}


@pytest.fixture(scope="module")
def small_server(shared_cluster):
    return start_server(shared_cluster, **LIMITS)


@pytest.fixture
async def served(stack, small_server):
    async with serving(stack, small_server) as served:
        yield served
    assert "request failed" not in small_server.stderr


@pytest.fixture
async def ana(served):
    return await served.http(user="ana")


class Upload:
    """A PUT that has sent its headers, and sends its body only when it is told to."""

    @classmethod
    async def begin(cls, http, path, size):
        self, address = cls(), urlsplit(str(http.base_url))
        self.reader, self.writer = await asyncio.open_connection(address.hostname, address.port)
        lines = [f"PUT {path} HTTP/1.1", "host: localhost", f"content-length: {size}"]
        lines += [f"x-api-key: {http.headers['x-api-key']}", "expect: 100-continue", "", ""]
        self.first_status = await self.send("\r\n".join(lines).encode())
        return self

    async def send(self, data):
        """Gives the status of the next answer."""
        self.writer.write(data)
        head = await asyncio.wait_for(self.reader.readuntil(b"\r\n\r\n"), PATIENCE)
        if (status := int(head.split()[1])) != 100:
            self.writer.close()
        return status


async def test_file_goes_in_past_the_limits_of_a_body_is_used_by_a_run_and_comes_out(served, ana):
    content = os.urandom(5_000_000)
    put = await ana.put(f"{FILES}/data/in.bin", content=content)
    source = """
        def turn(state):
            (workspace() / "out.bin").write_bytes((workspace() / "data/in.bin").read_bytes()[::-1])
    """
    await served.stack.run(source, thread="t", user="ana")

    assert (await ana.get(f"{FILES}/out.bin")).content == content[::-1]
    first, second = (await ana.get(FILES)).json()
    assert (first, first["size"], second["path"]) == (put.json(), len(content), "out.bin")
    assert (await ana.delete(f"{FILES}/data")).status_code == 204
    assert (await ana.get(f"{FILES}/data/in.bin")).status_code == 404
    assert (await ana.post("/threads", content=content[:2000])).status_code == 413


async def test_new_thread_is_the_callers_and_only_an_admin_reaches_anothers(served, ana):
    service, admin = await served.http("service"), await served.http()
    for_ana = await served.http("service", acting_for="ana")
    assert (await for_ana.put(f"{FILES}/a", content=b"1")).status_code == 200
    assert (await admin.put(f"{FILES}/b", content=b"2")).status_code == 200
    assert (await service.put("/v1/threads/nobodys/files/a")).status_code == 200

    assert [(await served.stack.threads.get(it)).user for it in ("t", "nobodys")] == ["ana", None]
    assert (await ana.get(f"{FILES}/b")).text == "2"
    assert (await service.put(f"{FILES}/a")).status_code == 404
    assert (await ana.put("/v1/threads/nobodys/files/a")).status_code == 404


@pytest.mark.parametrize("holder", [{"user": "ben"}, {"role": "service"}])
async def test_upload_does_not_land_in_a_thread_that_another_made_meanwhile(served, ana, holder):
    upload = await Upload.begin(await served.http(**holder), f"{FILES}/a", 3)
    await ana.put(f"{FILES}/a", content=b"hers")

    assert await upload.send(b"his") == 404
    assert await texts(served.stack, "t") == {"a": "hers"}


@pytest.mark.parametrize("owner", ["ben", None])
async def test_redis_checks_the_owner_once_more_as_an_upload_lands(stack, owner):
    await stack.app.files.put("t", "a", b"hers", user="ana")
    with pytest.raises(NotFoundError):
        await ServerApp.of(stack.app).transfers.upload("t", "a", b"his", owner)


async def test_upload_does_not_land_in_a_thread_that_was_restricted_meanwhile(served, ana):
    run = await served.stack.run("def step(state): pass", thread="t", user="ana")
    upload = await Upload.begin(ana, f"{FILES}/a", 3)
    await readers.restrict(served.stack.app._tenant, run.id, [["legal"]])

    assert await upload.send(b"new") == 403
    assert await texts(served.stack, "t") == {}


async def test_file_past_the_room_that_is_left_is_refused_before_it_is_sent(served, ana):
    async def endless():
        for _ in range(ROOM // 1_000_000 + 1):
            yield bytes(1_000_000)

    await ana.put(f"{FILES}/a", content=b"12345")

    assert (await Upload.begin(ana, f"{FILES}/b", ROOM - 4)).first_status == 413
    replacing = await Upload.begin(ana, f"{FILES}/a", ROOM)
    replacing.writer.close()
    assert replacing.first_status == 100
    unannounced = await ana.put(f"{FILES}/b", content=endless())
    assert unannounced.status_code == 413 and "STEPWELL_WORKSPACE_BYTES" in unannounced.text
    assert await texts(served.stack, "t") == {"a": "12345"}


async def test_slow_uploads_hold_up_nobody_and_broken_ones_store_nothing(served, ana):
    await ana.put(f"{FILES}/kept", content=b"old")
    paths = [f"{FILES}/kept", "/v1/threads/new/files/a"] * 40  # More than any pool has threads.
    uploads = [await Upload.begin(ana, path, 1_000_000) for path in paths]
    for upload in uploads:
        upload.writer.write(bytes(200_000))

    assert (await ana.put(f"{FILES}/quick", content=b"new")).status_code == 200
    for upload in uploads:
        upload.writer.write_eof()
        await upload.reader.read()
        upload.writer.close()

    assert (await ana.get(f"{FILES}/kept")).text == "old"
    assert not holders(served.stack, bytes(200_000))
    with pytest.raises(NotFoundError):
        await served.stack.threads.get("new")


def be_impatient():
    files.SILENCE_SECONDS = 0.1


async def test_upload_that_stalls_is_ended(stack):
    async with serving(stack, start_server(stack.cluster, prepare=be_impatient)) as served:
        upload = await Upload.begin(await served.http(user="ana"), f"{FILES}/a", 10)
        assert await upload.send(b"half") == 408
    served.server.kill()


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("%2E%2E/a", {}, 422),
        ("%2Fa", {}, 422),
        ("a%00", {}, 422),
        ("", {}, 422),
        ("n" * 300, {}, 422),
        ("a", {"files": {"file": b"1"}}, 415),
        ("a", {"headers": {"content-encoding": "gzip"}}, 415),
        ("a", {"headers": {"content-range": "bytes 0-0/2"}}, 415),
    ],
)
async def test_bad_upload_creates_nothing(ana, path, options, status):
    assert (await ana.put(f"{FILES}/{path}", **options)).status_code == status
    assert (await ana.get(FILES)).status_code == 404


@pytest.mark.parametrize("name", ["page.html", 'a"; x=1\r\nset-cookie: b\n', "<b>é\u202e%41?#\\"])
async def test_download_is_no_page_and_its_name_stays_text(served, ana, name):
    address, page = f"{FILES}/out/{quote(name)}", b"<script>alert(1)</script>"
    assert (await ana.put(address, content=page)).json()["path"] == f"out/{name}"
    run = await served.stack.run("def step(state): pass", thread="t", user="ana")
    visitor = await signed_in(served, user="ana")
    [link] = (await visitor.open(f"/console/runs/{run.id}")).select("#files a")

    assert not link.select("b")
    for reply in (await ana.get(address), await visitor.http.get(link["href"])):
        headers = reply.headers
        assert reply.content == page and "set-cookie" not in headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["content-security-policy"].startswith("sandbox;")
        kind, plain, exact = headers["content-disposition"].split("; ")
        assert (kind, plain.count('"')) == ("attachment", 2)
        assert unquote(exact.removeprefix("filename*=UTF-8''")) == name


async def test_damaged_file_never_passes_for_a_whole_one(served, ana):
    for name, size in (("small", 100), ("large", 3_000_000)):
        await ana.put(f"{FILES}/{name}", content=(content := os.urandom(size)))
        holders(served.stack, content)[0].write_bytes(bytes(size))

    assert "is damaged" in (await ana.get(f"{FILES}/small")).json()["detail"]
    with pytest.raises(httpx.RemoteProtocolError):
        await ana.get(f"{FILES}/large")


async def test_one_user_holds_only_so_many_large_downloads_open(served, ana):
    await ana.put(f"{FILES}/large", content=bytes(ROOM))
    request = ana.build_request("GET", f"{FILES}/large")

    replies = [await ana.send(request, stream=True) for _ in range(23)]

    assert [reply.status_code for reply in replies] == [200] * 22 + [429]
    assert len((await (await served.http()).get(f"{FILES}/large")).content) == ROOM
    for reply in replies:
        await reply.aclose()
