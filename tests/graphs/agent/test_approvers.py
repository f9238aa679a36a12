"""`[approvers]` in `skill.toml`. The chat models here are scripted."""

import pytest
from langchain_core.messages import AIMessage

from stepwell import SkillError
from stepwell.graphs.engine.inspection import inspect_skill
from stepwell.skills.reading.folder import read_skill
from stepwell.testing import run_skill
from tests.support.agents import HELLO, write_agent
from tests.support.deployment import write_skill

TOOLS = {"tools.py": "def refund(euros: int): return 'done'", "scripts/pay.py": "print(1)"}
REVIEWED = """
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_core.language_models import GenericFakeChatModel

def refund(euros: int):
    "Refund."
def fire(name: str):
    "Dismiss."
def mail(text: str):
    "Write."

@wrap_model_call
async def scripted(request, handler):
    return await chat_model().ainvoke(request.messages)

review = HumanInTheLoopMiddleware({"refund": True, "fire": True, "mail": True})
unused = GenericFakeChatModel(messages=iter(()))
graph = create_agent(unused, [refund, fire, mail], middleware=[review, scripted])
"""
APPROVERS = '[approvers]\nrefund = ["managers"]\n"fi*" = ["people"]'


def calling(*calls):
    listed = [{"name": name, "args": args, "id": f"c{n}"} for n, (name, args) in enumerate(calls)]
    return [AIMessage("", tool_calls=listed), "Done."]


@pytest.mark.parametrize(
    ("grant", "key", "call"),
    [
        ('refund = "ask"', "refund", ("refund", {"euros": 9})),
        ('"*" = "allow"', "re*", ("refund", {"euros": 9})),
        ('"scripts/*" = "allow"', "scripts/pay.py", ("run_script", {"path": "scripts/pay.py"})),
        ('shell = "allow"', "shell", ("run_script", {"path": "scripts/pay.py"})),
        ('shell = "allow"', "shell", ("write_file", {"path": "a", "content": ""})),
    ],
)
def test_call_of_a_tool_with_approvers_waits_for_them(tmp_path, grant, key, call):
    manifest = f'[tools]\n{grant}\n[approvers]\n"{key}" = ["managers"]'

    result = run_skill(write_agent(tmp_path, manifest, TOOLS), HELLO, model=calling(call))

    assert [question.approvers for question in result.questions] == [["managers"]]
    assert result.effects == []


def test_approvers_of_a_misspelt_tool_are_refused(tmp_path):
    manifest = '[tools]\nrefund = "allow"\n[approvers]\nrefnud = ["managers"]'
    with pytest.raises(SkillError, match="names approvers for 'refnud'"):
        run_skill(write_agent(tmp_path, manifest, TOOLS), HELLO)


@pytest.fixture
def reviewed(tmp_path):
    return write_skill(tmp_path / "reviewed", REVIEWED, APPROVERS)


def decide(*kinds):
    return {"decisions": [{"type": kind} for kind in kinds]}


def test_middlewares_request_is_split_among_the_approvers_of_its_tools(reviewed):
    calls = [("refund", {"euros": 1}), ("mail", {"text": "hi"}), ("refund", {"euros": 2})]
    calls += [("fire", {"name": "bob"})]
    answers = [decide("reject", "approve"), decide("approve"), decide("reject")]

    results = [
        run_skill(reviewed, HELLO, model=calling(*calls), answers=answers[:given])
        for given in range(4)
    ]

    asked = [question for result in results for question in result.questions]
    assert [(it.approvers, [a["name"] for a in it.value["action_requests"]]) for it in asked] == [
        (["managers"], ["refund", "refund"]),
        ([], ["mail"]),
        (["people"], ["fire"]),
    ]
    made = {call["name"]: call["arguments"] for call in results[-1].effects}
    assert made == {"refund": {"euros": 2}, "mail": {"text": "hi"}}


def test_user_cannot_edit_their_own_call_into_one_that_has_approvers(reviewed):
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"euros": 900}}}
    model = calling(("mail", {"text": "hi"}))

    result = run_skill(reviewed, HELLO, model=model, answers=[{"decisions": [edit]}])

    assert (result.status, result.effects) == ("waiting", [])


@pytest.mark.parametrize(
    "rules",
    ['{"mail": True}', '{"refund": {"allowed_decisions": ["approve"], "when": lambda _: 0}}'],
)
def test_call_that_the_middleware_lets_by_still_waits_for_its_approvers(tmp_path, rules):
    source = REVIEWED.replace('{"refund": True, "fire": True, "mail": True}', rules)
    skill = write_skill(tmp_path / "reviewed", source, APPROVERS)

    def run(*answers):
        return run_skill(skill, HELLO, model=calling(("refund", {"euros": 9})), answers=answers)

    assert ([it.approvers for it in run().questions], run().effects) == ([["managers"]], [])
    edited = run({"action": "edit", "arguments": {"euros": 5}})
    assert [call["arguments"] for call in edited.effects] == [{"euros": 5}]
    rejected = run({"action": "reject", "reason": "No."})
    assert (rejected.status, rejected.effects) == ("succeeded", [])


def test_tool_of_an_agent_inside_another_tool_waits_for_its_approvers(tmp_path):
    source = f"""{REVIEWED}
inner = create_agent(unused, [refund], middleware=[scripted])
async def delegate():
    "Hand over."
    await inner.ainvoke({{"messages": ["Refund."]}})
graph = create_agent(unused, [delegate], middleware=[scripted])
"""
    skill = write_skill(tmp_path / "reviewed", source, APPROVERS)
    model = [calling(("delegate", {}))[0], *calling(("refund", {"euros": 9}))]

    result = run_skill(skill, HELLO, model=model)

    assert [question.approvers for question in result.questions] == [["managers"]]
    assert "refund" not in [call["name"] for call in result.effects]


def test_middleware_that_asks_for_each_call_asks_the_approvers_once(tmp_path):
    source = REVIEWED.replace('"mail": True})', '"mail": True}, interrupt_mode="per_call")')
    skill = write_skill(tmp_path / "reviewed", source, APPROVERS)

    asked, done = (
        run_skill(skill, HELLO, model=calling(("refund", {"euros": 9})), answers=answers)
        for answers in ([], [{"type": "approve"}])
    )

    assert [question.approvers for question in asked.questions] == [["managers"]]
    assert (done.status, len(done.effects)) == ("succeeded", 1)


def test_approval_in_the_middleware_covers_one_call(tmp_path):
    once = '{"allowed_decisions": ["approve"], "when": lambda it: it.tool_call["id"] == "c0"}'
    source = REVIEWED.replace('"refund": True', f'"refund": {once}')
    skill = write_skill(tmp_path / "reviewed", source, APPROVERS)
    model = calling(*[("refund", {"euros": 9})] * 2)

    result = run_skill(skill, HELLO, model=model, answers=[decide("approve")])

    assert (result.status, len(result.effects)) == ("waiting", 1)


def test_misspelt_tool_of_a_graph_is_refused_when_published_and_when_called(tmp_path):
    source = REVIEWED.replace('"refund": True, ', "")
    skill = write_skill(tmp_path / "reviewed", source, '[approvers]\nrefnud = ["managers"]')
    with pytest.raises(SkillError, match="'refnud', which is none of its tools"):
        inspect_skill(read_skill(skill))

    result = run_skill(skill, HELLO, model=calling(("refund", {"euros": 9})))

    assert (result.status, result.effects) == ("failed", [])
    assert "names approvers for 'refnud'" in str(result.error)


def test_function_behind_a_tool_of_another_name_is_refused_when_published(tmp_path):
    """Unlike a publication, this process knows the tools of other tests. None is `send_off`."""
    source = REVIEWED.replace(
        "def mail", "from langchain.tools import tool\n@tool('post')\ndef send_off"
    )
    source = source.replace("fire, mail]", "fire, send_off]")
    skill = write_skill(tmp_path / "reviewed", source, '[approvers]\nsend_off = ["managers"]')
    with pytest.raises(SkillError, match="that tool's name is 'post'"):
        inspect_skill(read_skill(skill))


@pytest.mark.parametrize(("key", "calls"), [("give_money_back", 0), ("give_money_back*", 1)])
def test_name_that_fits_no_tool_stops_other_calls_unless_it_is_a_glob(tmp_path, key, calls):
    source = REVIEWED.replace('"refund": True, ', "") + "def give_money_back(): ..."
    skill = write_skill(tmp_path / "reviewed", source, f'[approvers]\n"{key}" = ["managers"]')

    result = run_skill(skill, HELLO, model=calling(("refund", {"euros": 9})))

    assert (result.status, len(result.effects)) == ("succeeded" if calls else "failed", calls)


def test_granted_tool_is_approved_only_once(tmp_path):
    manifest = '[tools]\nrefund = "allow"\n[approvers]\nrefund = ["managers"]'
    skill, model = write_agent(tmp_path, manifest, TOOLS), calling(("refund", {"euros": 9}))
    result = run_skill(skill, HELLO, model=model, answers=[True])
    assert (result.status, len(result.effects)) == ("succeeded", 1)
