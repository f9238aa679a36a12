"""One attempt, against receivers on loopback. Names are resolved by a stand-in."""

import base64
import socket
import ssl
from contextlib import closing, suppress
from itertools import count, takewhile

import pytest
import trustme
from standardwebhooks import WebhookVerificationError

from stepwell import InvalidInputError, UnavailableError
from stepwell.config.settings import Settings
from stepwell.runtime.runs.webhook_targets import Target
from stepwell.runtime.webhooks import sender
from stepwell.runtime.webhooks.dispatcher import pause_after
from tests.support.receiver import SECRET, Receiver

NEW_SECRET = "whsec_" + base64.b64encode(b"n" * 32).decode()
LOOPBACK = {"webhook_networks": "127.0.0.0/8"}


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def answers(monkeypatch):
    """What `hooks.test` resolves to. Each look-up takes the next list of addresses."""
    answers, real = [], socket.getaddrinfo

    def resolve(host, *arguments, **options):
        addresses = answers.pop(0) if host in ("hooks.test", b"hooks.test") else [host]
        options["flags"] = socket.AI_NUMERICHOST
        return [found for each in addresses for found in real(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return answers


async def post(url, **settings):
    target = Target.of(url)
    defaults = {"webhook_hosts": [target.origin], "webhook_secret": SECRET}
    with closing(sender.Sender(Settings(**defaults | settings))) as sending:
        return await sending.post(target, "msg_1", b'{"a":1}')


async def test_old_and_new_secret_both_verify_while_rotating(receiver):
    await post(receiver.url, webhook_secret=f"{NEW_SECRET},{SECRET}")
    await post(receiver.url, webhook_secret=NEW_SECRET)
    during, after = receiver.received
    assert during.verified(SECRET) == during.verified(NEW_SECRET) == {"a": 1}
    assert after.verified(NEW_SECRET) == {"a": 1}
    with pytest.raises(WebhookVerificationError):
        after.verified(SECRET)


async def test_credentials_in_the_url_become_basic_authentication(receiver):
    await post(f"http://me:p%40ss@127.0.0.1:{receiver.port}/a%2Fb?key=1#part")
    [request] = receiver.received
    assert request.path == "/a%2Fb?key=1"
    assert request.headers["authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_redirect_is_not_followed(receiver, status):
    receiver.replies["/"] = [status]
    assert await post(receiver.url) == status
    assert [request.path for request in receiver.received] == ["/"]


@pytest.mark.parametrize("lacking", ["webhook_hosts", "webhook_secret"])
async def test_worker_sends_nothing_unlisted_or_unsigned(receiver, lacking):
    with pytest.raises(InvalidInputError, match=f"STEPWELL_{lacking.upper()}"):
        await post(receiver.url, **{lacking: [] if lacking == "webhook_hosts" else None})
    assert receiver.received == []


async def test_listed_name_that_resolves_to_a_private_address_gets_nothing(receiver, answers):
    answers.append(["127.0.0.1"])
    with pytest.raises(InvalidInputError, match="STEPWELL_WEBHOOK_NETWORKS"):
        await post(f"http://hooks.test:{receiver.port}/")
    assert receiver.received == []


async def test_connection_goes_to_the_address_that_was_checked(receiver, answers):
    answers += [["127.0.0.1"], ["a second look-up would fail"]]
    assert await post(f"http://hooks.test:{receiver.port}/", **LOOPBACK) == 200
    assert receiver.received[0].headers["host"] == f"hooks.test:{receiver.port}"
    assert len(answers) == 1


async def test_next_address_is_tried_but_never_one_that_is_not_allowed(receiver, answers):
    answers += [["::1", "127.0.0.1"]] * 2
    url = f"http://hooks.test:{receiver.port}/"
    with pytest.raises(UnavailableError, match="cannot be reached"):
        await post(url, webhook_networks="::1")
    assert receiver.received == []
    assert await post(url, webhook_networks="::1, 127.0.0.1") == 200


@pytest.mark.parametrize("certified", ["hooks.test", "127.0.0.1"])
async def test_certificate_must_be_for_the_name(certified, answers, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(certified).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(sender, "_tls_context", sender._tls_context.__wrapped__)
    answers.append(["127.0.0.1"])
    with Receiver(tls) as receiver:
        sending = post(f"https://hooks.test:{receiver.port}/", **LOOPBACK)
        if certified == "hooks.test":
            assert await sending == 200
        else:
            with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
                await sending
            assert receiver.received == []


async def test_proxy_is_used_only_when_it_is_configured(receiver, monkeypatch):
    with Receiver() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        await post(f"{receiver.url}/direct")
        await post(f"{receiver.url}/through", webhook_proxy=proxy.url)
    assert [request.path for request in receiver.received] == ["/direct"]
    assert [request.path for request in proxy.received] == [f"{receiver.url}/through"]


def without_end(start, filler):
    def reply(handler):
        with suppress(OSError):
            handler.wfile.write(start)
            while not handler.server.closing.is_set():
                handler.wfile.write(filler * 1000)

    return reply


async def test_reply_without_end_is_not_read(receiver):
    receiver.replies["/"] = [
        without_end(b"HTTP/1.1 200 OK\r\n\r\n", b"body"),
        without_end(b"HTTP/1.1 200 OK\r\n", b"a: b\r\n"),
        lambda handler: handler.wfile.write(b"a private banner\r\n\r\n"),
    ]
    assert await post(receiver.url) == 200
    for _ in range(2):
        with pytest.raises(
            UnavailableError, match=r"\d broke off, or did not reply in HTTP\. Check"
        ):
            await post(receiver.url)


async def test_receiver_that_never_replies_is_given_up_on(receiver):
    receiver.replies["/"] = [receiver.hang]
    with pytest.raises(UnavailableError, match=r"no reply in 0\.1 s"):
        await post(receiver.url, webhook_timeout_seconds=0.1)


def test_pauses_grow_to_an_hour_and_add_up_to_the_stated_time():
    pauses = list(takewhile(bool, (pause_after(attempt, 24) for attempt in count(1))))
    assert pauses[:10] == [1, 3, 9, 27, 81, 243, 729, 2187, 3600, 3600]
    assert (len(pauses), sum(pauses)) == (32, 24 * 3600)
    assert pause_after(1, 0) is None
