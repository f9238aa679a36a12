"""What is learned from recordings of work other than the rollback."""

from functools import partial

import pytest

from tests.support.recordings import Drafted, talk


@pytest.fixture
def draft(tmp_path):
    return partial(Drafted, tmp_path)


def calls(result):
    assert result.error is None
    return [(each["name"], each["arguments"]) for each in result.effects]


def an_order(status, total):
    customer = {"name": "Test Person", "email": f"c{total}@example.org"}
    return {"status": status, "total": total, "payment": f"pay_{total}", "customer": customer}


def refund(order, status, total, *, is_held=False):
    found = an_order(status, total)
    pay = ("refund", {"payment": found["payment"], "amount": total, "api_key": "tulip-9f8e"})
    held = [
        (*pay, f"Error: Payment is locked by hold H-{total}."),
        ("release_hold", {"hold": f"H-{total}"}, "ok"),
    ]
    mail = {"to": found["customer"]["email"], "subject": f"Order {order} is refunded: {total} EUR"}
    return talk(
        f"Please refund order {order} for Test Person",
        ("get_order", {"order": order}, found | {"note": "lives by the mill"}),
        ("print_label", {"order": order, "carrier": "post"}, "ok")
        if status == "shipped"
        else ("cancel_order", {"order": order}, "ok"),
        *(held if is_held else []),
        (*pay, {"receipt": f"R{total}"}),
        ("send_email", mail, "sent"),
    )


REFUNDS = [
    refund("A17", "shipped", 40, is_held=True),
    refund("B22", "paid", 125),
    refund("C31", "shipped", 77),
]
DONE = dict.fromkeys(("print_label", "cancel_order", "release_hold", "send_email"), "ok")


def test_draft_combines_a_decision_and_a_fix_that_no_recording_had_together(draft, monkeypatch):
    monkeypatch.setenv("SKILL_API_KEY", "the real key")
    drafted = draft(*REFUNDS)
    held = {"$calls": ["Error: Payment is locked by hold H-9.", "paid"]}

    result = drafted.run({"order": "Z9"}, get_order=an_order("paid", 19), refund=held, **DONE)

    pay = ("refund", {"payment": "pay_19", "amount": 19, "api_key": "the real key"})
    assert calls(result) == [
        ("get_order", {"order": "Z9"}),
        ("cancel_order", {"order": "Z9"}),
        *(pay, ("release_hold", {"hold": "H-9"}), pay),
        ("send_email", {"to": "c19@example.org", "subject": "Order Z9 is refunded: 19 EUR"}),
    ]
    assert [step.name for step in result.steps][1:3] == ["graph/get_order", "graph/cancel_order"]
    drafted.assert_cases_pass()


def test_error_that_no_recording_met_fails_the_run_at_its_step(draft):
    found = an_order("paid", 19)
    result = draft(*REFUNDS).run({"order": "Z9"}, get_order=found, refund="Error: No.", **DONE)
    assert "step 'graph/refund'" in result.error
    assert result.effects[-1]["name"] == "refund"


def test_draft_holds_no_secret_no_personal_value_and_no_result_that_it_does_not_read(draft):
    drafted = draft(*REFUNDS)
    for private in ("tulip", "Person", "example.org", "mill"):
        assert private not in drafted.text
    document = drafted.read("SKILL.md")
    assert 'Use when the request is like "Please refund order <order> for [personal]"' in document
    assert '2. If `order["status"] == "shipped"`, as in 2 of 3 recordings:' in document
    assert "**Payment is locked by hold**, from `refund`" in document


def test_one_recording_is_enough_to_follow_values_through_results(draft):
    drafted = draft(REFUNDS[0])
    assert drafted.inputs == ["order"]
    assert 'amount=order["total"]' in drafted.body


def tickets(team, ids):
    listed = {"tickets": [{"id": id, "title": "A title"} for id in ids]}
    states = ["running"] * (len(ids) - 1) + ["done"]
    return talk(
        f"Close the stale tickets of {team}",
        ("list_tickets", {"team": team}, listed),
        *(("close", {"id": id, "reason": "stale"}, "ok") for id in ids),
        *(("get_export", {"team": team}, {"status": state}) for state in states),
    )


def test_repeated_calls_become_a_loop_over_a_result_and_a_wait(draft):
    drafted = draft(tickets("alpha", [1, 2, 3]), tickets("beta", [9]))
    result = drafted.run(
        {"team": "gamma"},
        list_tickets={"tickets": [{"id": 5}, {"id": 6}]},
        close="ok",
        get_export={"$calls": [{"status": "queued"}, {"status": "done"}]},
    )
    assert calls(result)[1:] == [
        *(("close", {"id": id, "reason": "stale"}) for id in (5, 6)),
        *[("get_export", {"team": "gamma"})] * 2,
    ]
    drafted.assert_cases_pass()


@pytest.mark.parametrize("unlucky", [1, 2])
def test_item_that_had_to_be_tried_again_does_not_break_up_its_loop(draft, unlucky):
    closes = [("close", {"id": id}, "ok") for id in (1, 2, 3)]
    closes.insert(unlucky - 1, ("close", {"id": unlucky}, "Error: rate limit exceeded"))
    drafted = draft(talk("Close them", ("find", {}, [1, 2, 3]), *closes))
    limited = {"$calls": ["ok", "Error: rate limit exceeded", "ok"]}
    result = drafted.run({}, find=[7, 8], close=limited)
    assert calls(result)[1:] == [("close", {"id": id}) for id in (7, 8, 8)]
    drafted.assert_cases_pass()


def test_calls_for_each_thing_that_the_user_named_take_a_list(draft):
    drafted = draft(
        talk("Ping db-1 and db-2", *(("ping", {"host": f"db-{n}"}, "up") for n in "12"))
    )
    assert calls(drafted.run({"hosts": ["x"]}, ping="up")) == [("ping", {"host": "x"})]


def test_one_tool_that_runs_commands_is_aligned_by_what_it_runs(draft):
    def release(tag, *conflict):
        lines = [(f"git tag {tag}", ""), *conflict, (f"git push origin {tag}", "ok")]
        return talk(f"Release {tag}", *(("sh", {"command": c}, said) for c, said in lines))

    refused = [("git push origin v1.2", "Error: fetch first"), ("git pull --rebase", "ok")]
    drafted = draft(release("v1.2", *refused), release("v1.3"))
    result = drafted.run({"tag": "v2"}, sh={"$calls": ["", "Error: fetch first", "ok"]})
    assert [arguments["command"] for _, arguments in calls(result)] == [
        *("git tag v2", "git push origin v2", "git pull --rebase", "git push origin v2")
    ]
    assert "A command or query is built from values. Quote or check them first." in drafted.notes


@pytest.mark.parametrize(
    ("taken", "skipped", "condition"),
    [
        ([{"id": "a", "vip": True}], [{"id": "b", "vip": False}], 'if found["vip"]:'),
        ([{"items": []}], [{"items": [1]}], 'if not found["items"]:'),
        ([{"sum": 180}, {"sum": 900}], [{"sum": 20}, {"sum": 64}], 'if found["sum"] > 100:'),
        (["A1 is overdue", "B2 is overdue"], ["C3 is fine", "D4 is ok"], 'if "overdue" in found:'),
        ([{"id": "a1", "sum": 9}], [{"id": "b2", "sum": 5}], 'if request.get("with_act"):'),
    ],
    ids=["flag", "emptiness", "threshold", "word", "no reason"],
)
def test_decision_rests_on_what_tells_the_recordings_apart(draft, taken, skipped, condition):
    drafted = draft(
        *(talk("Go", ("find", {}, result), ("act", {}, "ok")) for result in taken),
        *(talk("Go", ("find", {}, result)) for result in skipped),
    )
    assert condition in drafted.body
    drafted.assert_cases_pass()


def test_other_branch_of_a_two_way_decision_asks_for_an_input_that_only_it_needs(draft):
    def order(stock, *turn):
        return talk("Order some more", ("find", {}, {"in_stock": stock}), turn)

    drafted = draft(
        order(True, "ship", {}, "ok"),
        *(order(False, "buy", {"supplier": name}, "ok") for name in ("north", "south")),
    )
    assert "else:" in drafted.body
    result = drafted.run({}, ["east"], find={"in_stock": False}, buy="ok")
    assert calls(result)[-1] == ("buy", {"supplier": "east"})


def test_each_kind_of_error_gets_its_own_fix(draft):
    send = ("send", {"file": "report"})
    drafted = draft(
        talk("Send it", (*send, "Error: 503 Service Unavailable"), (*send, "ok")),
        talk("Send it", (*send, {"error": "too_large"}), ("send", send[1] | {"zip": True}, "ok")),
        talk("Send it", (*send, "Error: not logged in"), ("login", {}, "ok"), (*send, "ok")),
        talk("Send it", ("send", {"file": "reprot"}, "Error: no such file"), (*send, "ok")),
    )
    assert drafted.body.splitlines()[3:] == [
        '    if "503 Service Unavailable" in str(error):',
        "        pause_for(5)",
        '        await step("send", file="report")',
        '    elif "not logged in" in str(error):',
        '        await step("login")',
        '        await step("send", file="report")',
        '    elif "too_large" in str(error):',
        '        await step("send", file="report", zip=True)',
        "    else:",
        "        raise",
    ]
    assert "**no such file**, from `send`. An argument was wrong" in drafted.read("SKILL.md")
    drafted.assert_cases_pass()


def test_value_that_an_error_asks_for_is_read_from_it(draft):
    refused = ("save", {"revision": 3}, "Error: stale write, expected revision 4")
    drafted = draft(talk("Save it", refused, ("save", {"revision": 4}, "ok")))
    result = drafted.run({}, save={"$calls": ["Error: stale write, expected revision 8", "ok"]})
    assert calls(result)[-1] == ("save", {"revision": 8})


def test_error_that_the_work_went_on_from_is_a_decision(draft):
    drafted = draft(
        talk("Add it", ("get_page", {}, "Error: page not found"), ("create", {}, "ok")),
        talk("Add it", ("get_page", {}, {"title": "x"}), ("update", {}, "ok")),
    )
    assert "if not page:" in drafted.body
    drafted.assert_cases_pass()


def test_call_that_the_user_had_to_confirm_waits_for_approval(draft):
    asking = [{"role": "assistant", "content": "Delete?"}, {"role": "user", "content": "Yes."}]
    drafted = draft(talk("Tidy up", ("scan", {}, "3 files"), *asking, ("delete", {}, "ok")))
    result = drafted.run({}, scan="", delete="")
    assert (result.status, result.questions[0].value["tool"]) == ("waiting", "delete")
    drafted.assert_cases_pass()


def test_argument_that_some_recordings_left_out_is_passed_only_when_given(draft):
    drafted = draft(*(talk("Post it", ("post", given, "ok")) for given in ({"pin": False}, {})))
    assert calls(drafted.run({}, post="ok")) == [("post", {})]
    assert calls(drafted.run({"pin": True}, post="ok")) == [("post", {"pin": True})]


def test_command_line_is_filled_in_word_by_word(draft):
    def resize(disk, size):
        words = ["grow", disk, "--to", str(size), "--password", "tulip"]
        found = ("find", {}, {"wanted": size})
        return talk(f"Grow {disk}", found, ("run", {"argv": words}, "ok"))

    drafted = draft(resize("sda1", 200), resize("sdb1", 512))
    result = drafted.run({"argument": "sdc1"}, find={"wanted": 64}, run="ok")
    assert calls(result)[1][1] == {"argv": ["grow", "sdc1", "--to", "64", "--password", ""]}
    assert "tulip" not in drafted.text


def test_two_scripts_are_two_steps(draft):
    def handle(is_new, script):
        return talk("Go", ("find", {}, {"new": is_new}), ("run_script", {"path": script}, "ok"))

    drafted = draft(handle(True, "scripts/add.py"), handle(False, "scripts/change.py"))
    assert (drafted.inputs, 'if found["new"]:' in drafted.body) == ([], True)
