"""Stepwell makes a call again only with grounds. The bank is a real server on loopback."""

import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import stepwell
from tests.support.model_server import Refusal
from tests.support.programs import free_port

RETRY = {"action": "retry"}


class Bank(BaseHTTPRequestHandler):
    """The first request for a path gets the mishap that the path names."""

    def do_POST(self):
        self.server.requests.append(self.path)
        mishap = self.path[1:] if self.server.requests.count(self.path) == 1 else "200"
        if mishap == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif mishap != "hang-up":
            self.send_response(int(mishap.replace("short", "200")))
            self.send_header("content-length", "99" if mishap == "short" else "14")
            self.end_headers()
            self.wfile.write(b'{"why": "no!"}')

    def log_message(self, *_): ...


@pytest.fixture
def bank():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bank) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


CLIENTS = {
    "httpx": "httpx.post(url, verify=False, trust_env=False).raise_for_status()",
    "requests": "session.post(url).raise_for_status()",
    "urllib": "opener.open(url, b'').read()",
}


def posting(client, step):
    return f"""
import httpx, requests, urllib.request
session, opener = requests.Session(), urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
session.trust_env = False
@effect
def post(url):
    mark("post")
    {CLIENTS[client]}
{step}
"""


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("mishap", ["reset", "hang-up", "short", "408", "500", "502", "504"])
def test_lost_reply_asks_at_once_whoever_would_catch_it(play, bank, client, mishap):
    step = f"""
def work(state):
    try: post("{bank.url}/{mishap}")
    except Exception: post("{bank.url}/wallet")
"""
    result = play(posting(client, step), "retries = 2")
    assert (result.kinds, bank.requests) == (["unknown_outcome"], [f"/{mishap}"])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("status", [402, 429, 503])
def test_refused_call_is_made_again_by_a_retry(play, bank, client, status):
    result = play(posting(client, f"def work(state): post('{bank.url}/{status}')"), "retries = 1")
    assert (result.status, len(bank.requests)) == ("succeeded", 2)


@pytest.mark.parametrize("client", CLIENTS)
def test_call_that_never_connected_is_made_again_by_a_retry(play, client):
    step = f"def work(state): post('http://127.0.0.1:{free_port()}')"
    result = play(posting(client, step), "retries = 1")
    assert (result.status, result.marks) == ("failed", ["post", "post"])


@pytest.mark.parametrize("client", ["httpx", "requests"])
def test_replayed_refusal_has_its_response(play, bank, client):
    step = f"""
def work(state):
    try: post("{bank.url}/402")
    except Exception as error:
        reply = error.response
        ask([reply.status_code, reply.json(), reply.headers["Content-Length"]])
"""
    assert play(posting(client, step), answers=[True]).status == "succeeded"


@pytest.mark.parametrize(
    ("options", "body", "kinds", "calls"),
    [
        ("", "raise KeyError('id')", ["unknown_outcome"], 1),
        ("(retry_on=(KeyError,))", "raise KeyError('id')", [], 2),
        ("(idempotent=True)", "raise KeyError('id')", [], 2),
        ("", "wrapped(ConnectionResetError)", ["unknown_outcome"], 1),
        ("", "wrapped(ConnectionRefusedError)", ["unknown_outcome"], 1),
        ("", "raise KeyError from ConnectionRefusedError()", [], 2),
    ],
)
def test_retry_policy_calls_again_only_with_grounds(play, options, body, kinds, calls):
    source = f"""
        def wrapped(kind):
            try: raise kind
            except OSError: raise KeyError
        @effect{options}
        def pay():
            mark("pay")
            if times_marked("pay") == 1: {body}
        def work(state): pay()
    """
    result = play(source, "retries = 1")
    assert (result.error, result.kinds, len(result.marks)) == (None, kinds, calls)


def test_timeout_that_was_being_handled_says_nothing_of_the_call(play):
    result = play("""
        @effect
        def pay(): raise KeyError
        def work(state):
            try: raise TimeoutError
            except TimeoutError:
                try: pay()
                except KeyError: return {"result": "caught"}
    """)
    assert result.output["result"] == "caught"


def test_report_of_a_failure_does_not_hold_up_the_retry_that_succeeds(play):
    source = """
        @effect
        def pay():
            mark("pay")
            if times_marked("pay") == 1: raise ConnectionRefusedError
        @effect
        def report(): mark("report")
        @effect
        def ship(): mark("ship")
        def work(state):
            try: pay()
            except OSError:
                report()
                raise
            ship()
    """
    assert play(source, "retries = 1").marks == ["pay", "report", "pay", "ship"]


async def test_effect_that_paid_and_then_raised_is_not_retried_unasked(stack):
    run = await stack.run("""
        @effect
        def pay():
            mark("pay")
            return {}["id"] if times_marked("pay") == 1 else "receipt"
        def work(state): return {"result": pay()}
    """)
    run = await stack.wait(await stack.runs.retry(run.id))
    [question] = run.questions
    assert ("raised KeyError" in question.value["message"], stack.marks) == (True, ["pay"])
    assert (await stack.answer(run, RETRY)).output["result"] == "receipt"


@pytest.mark.parametrize("manifest", ["", "retries = 1"], ids=["operator", "policy"])
@pytest.mark.parametrize("card", ["card()", "await task(card)()", "await as_tool.ainvoke({})"])
async def test_decline_that_the_step_went_on_from_is_replayed_by_a_retry(stack, manifest, card):
    source = f"""
        from langchain_core.tools import tool
        class Declined(Exception): status_code = 402
        def declines():
            mark("card")
            if not times_marked("wallet"): raise Declined
        card = effect(declines)
        as_tool = tool(declines, description="Pay.")
        @effect
        def wallet(): mark("wallet")
        async def work(state):
            try: {card}
            except Declined: wallet()
            mark("try")
            assert times_marked("try") > 1
    """
    run = await stack.run(source, manifest)
    run = run if manifest else await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, stack.marks[-3:]) == ("succeeded", ["wallet", "try", "try"])


async def test_failed_child_that_the_step_went_on_from_is_not_retried_with_it(stack):
    card = await stack.publish('def work(state): mark("card"); assert times_marked("card") > 1')
    run = await stack.run(f"""
        @effect
        def wallet(): mark("wallet")
        async def work(state):
            try: await call_skill("{card}", {{}})
            except SkillError: wallet()
            mark("try")
            assert times_marked("try") > 1
    """)
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, stack.marks) == ("succeeded", ["card", "wallet", "try", "try"])


async def test_one_retry_makes_the_refused_calls_of_all_parallel_steps_again(stack):
    run = await stack.run("""
        @effect
        async def pay(who):
            mark(who)
            while not times_marked("B"): await asyncio.sleep(0.01)
            await asyncio.sleep(0.2 * (who == "B"))
            if times_marked(who) == 1: raise ConnectionRefusedError
        async def one(who): await pay(who)
        graph = StateGraph(State).add_node(one)
        graph.add_conditional_edges(START, lambda _: [Send("one", who) for who in "AB"])
    """)
    assert (await stack.wait(await stack.runs.retry(run.id))).status == "succeeded"


def test_effect_outside_stepwell_simply_runs():
    @stepwell.effect
    def key(prefix):
        return prefix + stepwell.effect_key()

    assert key("a") != key("a") and key("a").startswith("a")


async def test_async_effect_outside_stepwell_simply_runs():
    @stepwell.effect
    async def double(n):
        return 2 * n

    assert await double(2) == 4


@pytest.mark.parametrize(
    "source",
    [
        "async def lifespan():\n    pay()\n    yield\ndef work(state): pass",
        "def work(state): ThreadPoolExecutor().submit(pay).result()",
    ],
    ids=["lifespan", "thread"],
)
async def test_effect_in_a_worker_and_outside_a_step_is_refused(stack, source):
    prelude = "from concurrent.futures import ThreadPoolExecutor\n@effect\ndef pay(): pass\n"
    assert "only inside a step" in (await stack.run(prelude + source)).error


def test_effect_at_import_is_refused(play):
    with pytest.raises(stepwell.SkillError, match="only inside a step"):
        play("@effect\ndef pay(): pass\npay()\ndef work(state): pass")


def test_retry_on_takes_only_classes_of_exceptions():
    with pytest.raises(stepwell.SkillError, match=r"retry_on=\(OutOfStock,\)"):
        stepwell.effect(retry_on="KeyError")


@pytest.mark.parametrize("tries", [(3, 1), (2, 2)], ids=["own retry", "its caller's"])
def test_replay_that_fails_before_its_fallback_does_not_try_the_card_again(play, tries):
    result = play(
        f"""
        @effect
        async def pay(how):
            mark(how)
            if how == "card": raise ConnectionRefusedError
        async def pay_somehow():
            try: await pay("card")
            except OSError:
                await asyncio.sleep(times_marked("try") == 2)
                await pay("wallet")
        async def fail_twice():
            await asyncio.sleep(0.3)
            assert times_marked("try") > 2
        async def work(state):
            mark("try")
            await asyncio.gather(pay_somehow(), fail_twice())
        graph = work
        for tries in {tries}:
            policy = RetryPolicy(max_attempts=tries)
            graph = StateGraph(State).add_node("work", graph, retry_policy=policy)
            graph = graph.add_edge(START, "work").compile()
        """
    )
    assert (result.status, result.marks) == ("succeeded", ["try", "card", "wallet", "try", "try"])


@pytest.mark.parametrize("kind", ["effect", "task"])
def test_one_retry_makes_all_the_refused_calls_of_a_gather_again(play, kind):
    result = play(
        f"""
        @{kind}
        async def pay(who):
            await asyncio.sleep(0.2)
            mark(who)
            if times_marked(who) == 1: raise ConnectionRefusedError
        async def work(state): await asyncio.gather(*map(pay, "ABCD"))
        graph = StateGraph(State).add_edge(START, "work")
        graph.add_node(work, retry_policy=RetryPolicy(max_attempts=2))
        """
    )
    assert (result.error, sorted(result.marks)) == (None, sorted("ABCD" * 2))


def test_models_refusal_says_nothing_of_the_tool_that_asked_it(play, model):
    model.script(Refusal(400), "Thanks!")
    result = play(
        """
        from langchain_core.tools import tool
        @tool
        def refund():
            "Refund, and word a note."
            mark("paid")
            return chat_model().invoke("Word a note").text
        def work(state): refund.invoke({})
        """,
        "retries = 1",
    )
    assert (result.kinds, result.marks) == (["unknown_outcome"], ["paid"])
