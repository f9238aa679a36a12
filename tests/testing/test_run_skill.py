"""`run_skill`. The chat model here is scripted."""

import pytest

from stepwell import InvalidInputError, Passage
from stepwell.testing import run_skill
from tests.support.deployment import write_skill

REFUND = """
@effect
async def pay(order): raise RuntimeError("the real one")
async def work(state):
    policy, known = await retrieve("policies", "window"), await recall("order")
    pause_for(timedelta(days=30))
    if not ask(f"Refund {state['given']}?", schema=bool, timeout=timedelta(days=2), default=False):
        return {"result": None}
    receipt = await pay(state["given"])
    await remember("Was refunded")
    return {"result": [receipt, policy[0].text, known[0].text, chat_model().invoke("hi").text]}
"""
GRANTS = 'memory = "write"\nknowledge = ["policies"]'


@pytest.fixture
def skill(tmp_path):
    return lambda source, manifest="", name="skill": write_skill(tmp_path / name, source, manifest)


@pytest.mark.parametrize("answers", [[True], {"Refund": True}])
@pytest.mark.parametrize(
    "passages",
    [
        ["30 days"],
        {"other": ["no"], "policies": ["30 days"]},
        [Passage(text="30 days", source="a")],
    ],
)
def test_skill_runs_on_what_it_is_given(skill, answers, passages):
    result = run_skill(
        skill(REFUND, GRANTS),
        {"given": "A1"},
        answers=answers,
        memories=["Bought a lamp"],
        passages=passages,
        effects={"pay": lambda order: f"receipt for {order}"},
        model=["Hello"],
    )
    assert result.output["result"] == ["receipt for A1", "30 days", "Bought a lamp", "Hello"]
    assert result.effects == [{"name": "pay", "arguments": {"order": "A1"}}]
    assert [memory.text for memory in result.remembered] == ["Was refunded"]


async def test_deadline_passes_when_no_answer_is_left_also_inside_an_event_loop(skill):
    result = run_skill(skill(REFUND, GRANTS), {"given": "A1"})
    assert (result.status, result.output["result"], result.effects) == ("succeeded", None, [])


def test_question_without_a_deadline_or_an_answer_stays_open(skill):
    result = run_skill(skill("def work(state): ask('a?'), interrupt('b?')"), answers=[None])
    assert (result.status, [question.value for question in result.questions]) == ("waiting", ["b?"])


@pytest.mark.parametrize(
    ("effects", "cause"),
    [({}, "the real one"), ({"pay": OSError("x")}, "OSError"), ({"pay": OSError}, "OSError")],
)
def test_effect_runs_unless_replaced_and_its_failure_is_the_runs(skill, effects, cause):
    result = run_skill(skill(REFUND, GRANTS), {"given": "A1"}, answers=[True], effects=effects)
    assert (result.status, cause in result.error) == ("failed", True)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("await recall('x')", "no grant to read memory"),
        ("runtime.store.put(('a',), 'k', {})", "no grant to write memory"),
        ("return {'result': object()}", "cannot be stored"),
    ],
)
def test_rules_of_a_real_run_hold(skill, step, cause):
    assert cause in run_skill(skill(f"async def work(state, runtime): {step}")).error


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("await recall('x', kind='facts')", "kind: Input should be"),
        ("await remember('')", "it is empty"),
        ("await remember('x', group='staff')", "not in the group 'staff'"),
        ("await remember_turns([{'role': 'user', 'content': 'x'}])", "speaker: Field required"),
        ("await retrieve('policies', 'x', scope='all')", "scope: Input should be"),
        ("build_context(passages=['x'])", "takes a list of Passage objects"),
    ],
)
def test_call_that_a_real_run_refuses_fails(skill, step, cause):
    assert cause in run_skill(skill(f"async def work(state): {step}", GRANTS)).error


def test_turns_and_a_groups_memory_are_kept_with_their_owners(skill):
    source = """
async def work(state):
    await remember_turns([{"speaker": "customer", "text": "Hello"}], conversation="c")
    await remember("Closes at six", group="staff", key="hours")
"""
    turn, fact = run_skill(skill(source, GRANTS), groups=["staff"]).remembered
    assert (turn.kind, turn.speaker, turn.user) == ("episode", "customer", "test-user")
    assert (fact.key, fact.group, fact.user) == ("hours", "staff", None)


def test_input_or_answer_that_does_not_fit_is_refused(skill):
    folder = skill("def work(state): ask('?', schema=int)")
    with pytest.raises(InvalidInputError, match="does not fit skill"):
        run_skill(folder, {"log": 1})
    with pytest.raises(InvalidInputError, match="Correct it in `answers`"):
        run_skill(folder, answers=["one"])


def test_misspelt_stand_in_does_not_let_the_real_effect_run(skill):
    result = run_skill(skill(REFUND, GRANTS), {"given": "A1"}, answers=[True], effects={"pya": 1})
    assert "effects= names 'pya', which is no effect. Use 'pay'." in result.error


def test_child_is_found_beside_its_parent(skill):
    skill("def work(state): return {'result': ask('?')}", name="child")
    parent = skill("async def work(state): return await call_skill('child', {})")
    assert run_skill(parent, answers=[5]).output["result"] == 5
    assert len(run_skill(parent).questions) == 1


def test_retries_do_not_wait(skill):
    result = run_skill(skill("def work(state): raise OSError", "retries = 30"))
    assert [step.status for step in result.steps] == ["failed"] * 31


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "openai:gpt-5-mini"}, "STEPWELL_MODEL"),
        ({"model": [1]}, "list of its replies"),
        ({"memories": [{"txt": "Likes tea"}]}, "is no Memory"),
        ({"passages": [1]}, "is no Passage"),
        ({"effects": ["pay"]}, "Give a dict"),
        ({"groups": "staff"}, "Give a list"),
        ({"user": None}, "need a user"),
    ],
)
def test_bad_argument_is_refused_with_the_accepted_form(options, words, skill):
    with pytest.raises(InvalidInputError, match=words):
        run_skill(skill(REFUND, GRANTS), **options)


def test_one_memory_may_be_given_as_a_dict(skill):
    folder = skill("async def work(state): return {'result': (await recall('x'))[0].text}", GRANTS)
    assert run_skill(folder, memories={"text": "Likes tea"}).output["result"] == "Likes tea"
