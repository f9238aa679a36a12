"""A replay meets the errors that its effects raised, and so takes the same path."""

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import write_skill

PAYING = """
class Declined(ValueError):
    def __init__(self, card, *, code):
        super().__init__(f"{{card}} was declined")
        self.code, self.connection = code, object()

calls = []

@effect(retry_on=Declined)
def pay(card):
    calls.append(card)
    if card == "A" and calls.count("A") <= {failures}:
        raise {error}
    return card
"""
DECLINED = "Declined(card, code=51)"


def run(tmp_path, step, manifest="", *, failures=1, error=DECLINED):
    source = PAYING.format(failures=failures, error=error) + f"{step}\n# {tmp_path}"
    result = run_skill(write_skill(tmp_path / "pay", source, manifest), answers=[True] * 3)
    assert result.error is None
    return result, [effect["arguments"]["card"] for effect in result.effects]


@pytest.mark.parametrize(
    ("error", "caught", "seen"),
    [
        (DECLINED, "Declined", "[str(error), error.code]"),
        ("FileNotFoundError(2, 'gone', 'a.txt')", "FileNotFoundError", "[str(error), error.errno]"),
        ("KeyError(('a', 1))", "KeyError", "error.args"),
        ("RuntimeError(object())", "RuntimeError", "len(error.args)"),
        ("type('Local', (LookupError,), {})('odd')", "LookupError", "str(error)"),
        ("__import__('json').JSONDecodeError('bad', '{', 1)", "ValueError", "error.pos"),
        ("UnicodeDecodeError('utf-8', b'x', 0, 1, 'bad')", "UnicodeDecodeError", "str(error)"),
        ("ExceptionGroup('both', [OSError()])", "Exception", "1"),
    ],
)
def test_fallback_after_a_caught_error_stays_the_only_payment(tmp_path, error, caught, seen):
    step = f"""
def work(state):
    try: pay("A")
    except {caught} as error:
        pay("B")
        ask({seen})  # Another value on the replay would be another question.
"""
    result, cards = run(tmp_path, step, error=error)
    assert (cards, [step.status for step in result.steps]) == (["A", "B"], ["paused", "finished"])


def test_step_that_asks_before_trying_again_does_call_again(tmp_path):
    step = """
def work(state):
    for attempt in range(5):
        try: pay("A"); break
        except Declined: ask(f"Try again after {attempt}?")
    ask("Done?")
    return {"result": attempt}
"""
    result, cards = run(tmp_path, step, failures=2)
    assert (result.output["result"], cards) == (2, ["A"] * 3)


def test_errors_that_retries_got_past_are_not_met_again(tmp_path):
    result, cards = run(tmp_path, "def work(state): pay('A'), ask('?')", "retries = 2", failures=2)
    assert cards == ["A"] * 3
    assert [step.status for step in result.steps] == ["failed", "failed", "paused", "finished"]


def test_task_that_used_up_its_retries_fails_again_on_a_replay(tmp_path):
    step = """
@task(retry_policy=RetryPolicy(max_attempts=2, retry_on=Declined))
def first_card(): return pay("A")
@entrypoint()
def graph(given):
    try: first_card().result()
    except Declined: pay("B")
    ask("?")
"""
    assert run(tmp_path, step, failures=2)[1] == ["A", "A", "B"]


@pytest.mark.parametrize("graph", ["entrypoint()(lambda _: work())", "in_a_subgraph"])
def test_task_whose_error_was_caught_does_not_run_again(play, graph):
    source = f"""
        @task
        def card():
            mark("card")
            assert times_marked("card") > 1
        def work(state=None):
            charge = card()
            try: charge.result()
            except AssertionError: task(mark)("wallet").result()
            ask("Go on?")
        inner = StateGraph(State).add_node(work).add_edge(START, "work").compile()
        in_a_subgraph = entrypoint()(lambda _: inner.invoke({{}}))
        graph = {graph}
    """
    result = play(source, input=1, answers=[True])
    assert (result.status, result.marks) == ("succeeded", ["card", "wallet"])


@pytest.mark.parametrize(
    ("raising", "caught", "read"),
    [
        ("raise Declined(51)", "Declined", "error.args"),
        (
            "httpx.Response(404, request=httpx.Request('GET', 'http://bank/a')).raise_for_status()",
            "httpx.HTTPStatusError",
            "(error.request.url, error.response.reason_phrase, error.response.is_error)",
        ),
    ],
    ids=["class of the step", "request"],
)
def test_handler_reads_the_same_from_a_replayed_error(play, raising, caught, read):
    source = f"""
        import httpx
        def work(state):
            class Declined(Exception): pass
            @effect
            def pay(): {raising}
            try: pay()
            except {caught} as error: mark({read})
            ask("Go on?")
    """
    first, replayed = play(source, answers=[True]).marks
    assert replayed == first
