"""What a person does with each run before and after the upgrade, and how the run must end.

Release 0.1.0 imports this too, so it uses only what is public there.
"""

from dataclasses import dataclass

from tests.support.deployment import PATIENCE
from tests.support.model_server import call

RETRY = "an operator retries the failed run"


@dataclass
class Shape:
    """A move is `RETRY`, or a question, its answer, and any other questions that may be open."""

    before: list
    after: list
    result: str
    """The receipts that the run ends with."""
    unused: str = ""
    """What else the ledger ends with."""
    skill: str = "steps"

    @property
    def receipts(self):
        return self.result.split(", ")

    @property
    def calls(self):
        return sorted({*self.receipts, *self.unused.split(", ")} - {"", "declined"})


def reply_of_clerk(request):
    """The scripted model of the agent that has no graph."""
    results = [each["content"] for each in request["messages"] if each["role"] == "tool"]
    calls = {0: [("mail", "a")], 1: [("charge", "b"), ("mail", "c")], 3: [("charge", "d")]}
    return [call(name, what=what) for name, what in calls.get(len(results), ())] or ", ".join(
        results
    )


def label(question):
    value = question.value
    if question.kind == "breakpoint":
        return f"before {value['next'][0]}"
    if question.kind == "unknown_outcome":
        return f"{'changed' if 'new_arguments' in value else 'unknown'} {value['effect']}"
    if isinstance(value, str):
        return value
    if "action_requests" in value:
        return f"review {value['action_requests'][0]['args']['what']}"
    return f"approve {value['arguments']['what']}" if "tool" in value else value["message"]


def standing(run):
    """For the message of a failed check."""
    asked = [label(each) for each in run.questions]
    return f"The run is {run.status}: {asked or run.error or run.output}"


async def waiting_for(app, run_id, move):
    """The run, which must stand where `move` can be made."""
    run = await app.runs.wait(run_id, timeout=PATIENCE)
    if move == RETRY:
        assert run.status == "failed", f"Expected a failure. {standing(run)}"
    else:
        asked = [each for each in map(label, run.questions) if each not in move[2:]]
        assert asked == [move[0]], f"Expected {move[0]!r}. {standing(run)}"
    return run


async def make(app, run_id, moves):
    for move in moves:
        run = await waiting_for(app, run_id, move)
        if move == RETRY:
            await app.runs.retry(run_id)
        else:
            question = next(each for each in run.questions if label(each) == move[0])
            await app.runs.resume(run_id, move[1], question=question.id)


MORE, DONE = ("More?", True), ("Done?", True)
AGAIN, HAPPENED = {"action": "retry"}, {"action": "done"}
APPROVED = {"decisions": [{"type": "approve"}]}
SHIP = ("before ship", True)
TWO_ANSWERS = [("After a?", "x", "After b?"), ("After b?", "y")]


def replies(count):
    return ", ".join(["model", *(f"model #{each}" for each in range(2, count + 1))])


SHAPES = {
    # Effects
    "methods": Shape([], [MORE, DONE], "a, b, c"),
    "closures": Shape([], [MORE, DONE], "a, b, c"),
    "identical_calls": Shape([], [MORE], "a, a #2, a #3"),
    "identical_calls_old_and_new": Shape([], [MORE, DONE], "a, a #2, a #3"),
    "racing_effects": Shape([], [MORE, DONE], "a, b, c"),
    "rich_arguments": Shape([], [MORE, DONE], "a"),
    "unknown_outcome_done": Shape(
        [], [("unknown lose_reply", HAPPENED | {"result": "b"}), DONE], "a, b"
    ),
    "unknown_outcome_retried": Shape([], [("unknown lose_reply", AGAIN), DONE], "a, b #2", "b"),
    "unknown_outcome_settled": Shape(
        [("unknown lose_reply", HAPPENED | {"result": "a"})], [MORE], "a, b"
    ),
    "changed_arguments_done": Shape([MORE], [("changed stamp", HAPPENED), DONE], "stamp"),
    "changed_arguments_retried": Shape(
        [MORE], [("changed stamp", AGAIN), DONE], "stamp #2", "stamp"
    ),
    "changed_arguments_settled": Shape([MORE, ("changed stamp", HAPPENED)], [DONE], "stamp"),
    "unknown_outcome_marked_as_failed": Shape(
        [("unknown lose_reply", {"action": "fail"})],
        [RETRY, ("unknown lose_reply", AGAIN), DONE],
        "a, b #2",
        "b",
    ),
    "new_effect_overtakes_an_old_one": Shape([], [("Who?", "a"), DONE], "a, b"),
    "idempotent_effect": Shape([], [RETRY], "same key"),
    # Questions, timers and children
    "one_interrupt": Shape([], [("Who?", "b")], "a, b"),
    "second_interrupt": Shape([("First?", "a")], [("Second?", "b"), ("Third?", "c")], "a, b, c"),
    "same_interrupt_in_a_loop": Shape(
        [("Who?", "a")], [("Who?", who) for who in "bcd"], "a, b, c, d"
    ),
    "same_ask_in_a_loop": Shape([("Who?", "a")], [("Who?", who) for who in "bcd"], "a, b, c, d"),
    "interrupt_with_rich_value": Shape([], [("Who?", "a")], "a"),
    "racing_interrupts": Shape([], [("Pay a?", "yes"), ("Pay b?", "no")], "a yes, b no"),
    "ended_timer": Shape([], [MORE], "a, b"),
    "waiting_child": Shape([], [("Who?", "c"), DONE], "a, b, c, d"),
    "identical_children_old_and_new": Shape([], [MORE], "a, a #2"),
    # Tools
    "effects_and_asks_in_tools": Shape([], TWO_ANSWERS, "a, x, b, y, c, d"),
    "interrupts_in_two_tools": Shape(
        [], [("Refund 5?", True), ("Refund 5000?", False)], "5, declined"
    ),
    "interrupts_in_two_tools_one_answered": Shape(
        [("Refund 5?", True)], [("Refund 5000?", False)], "5, declined"
    ),
    "subgraph_in_a_tool": Shape([], [("After a?", "x")], "task a, a, x"),
    "subgraphs_in_two_tools": Shape([], TWO_ANSWERS, "task a, a, x, task b, b, y"),
    "unknown_outcome_in_a_tool": Shape(
        [],
        [("unknown lose_reply", HAPPENED | {"result": "a"}, "After b?"), ("After b?", "y")],
        "a, b, y",
    ),
    # Release 0.1.0 kept no record of a plain tool's call, so it is made once more, and no oftener.
    "plain_tool_beside_a_question": Shape(
        [], [("After b?", "x", "After c?"), ("After c?", "y")], "a #2, b, x, c, y", "a"
    ),
    "effect_in_a_tool_then_in_the_step": Shape([], [MORE, DONE], "a, b"),
    "identical_effect_in_a_tool_then_in_the_step": Shape([], [MORE, DONE], "a, a #2"),
    "same_ask_in_two_tools": Shape([], [("Sure?", True), ("Sure?", False)], "5, declined"),
    "same_interrupt_in_two_tools": Shape([], [("Sure?", True), ("Sure?", False)], "5, declined"),
    "same_ask_in_a_tool_then_in_the_step": Shape(
        [], [("Sure?", True), ("Sure?", False)], "5, declined"
    ),
    "tool_invoked_by_the_step": Shape([], [("After a?", "x"), DONE], "a, x"),
    # Agents
    "agent_made_in_the_step": Shape(
        [], [("After b?", "x"), ("After c?", "y")], "a, b, x, c, y", replies(4)
    ),
    "agent_with_a_review": Shape(
        [],
        [("review b", APPROVED), ("review d", APPROVED)],
        "a, b, c, d",
        replies(4),
        skill="reviewed",
    ),
    "agent_failed_on_a_misshapen_review": Shape(
        [("review b", True)],
        [RETRY, ("review b", APPROVED), ("review d", APPROVED)],
        "a, b, c, d",
        replies(4),
        skill="reviewed",
    ),
    "subagent_with_a_review": Shape(
        [("review a", APPROVED)],
        [("review b", APPROVED), ("review c", APPROVED)],
        "a, b, c",
        replies(6),
        skill="deep",
    ),
    "agent_without_a_graph": Shape(
        [], [("approve b", True), ("approve d", True)], "a, b, c, d", skill="clerk"
    ),
    # Tasks and subgraphs
    "tasks_and_subgraphs_in_sequence": Shape(
        [], [("After c?", "d"), ("After e?", "f"), DONE], "a, b, a #2, c, d, a #3, b #2, e, f"
    ),
    "tasks_and_subgraphs_in_a_sync_step": Shape([], [MORE, DONE], "a, b, c, d, a #2, c #2"),
    "tasks_and_subgraphs_under_gather": Shape([], [MORE, DONE], "a1, a2, a3, b1, b2, c, d, e"),
    "tasks_waiting_under_gather": Shape([], TWO_ANSWERS, "a, x, ship a, b, y, ship b"),
    "subgraphs_waiting_under_gather": Shape([], TWO_ANSWERS, "a, x, ship a, b, y, ship b"),
    "subgraph_with_its_own_checkpoints": Shape(
        [], [("After a?", "x"), ("After b?", "y")], "a, x, b, y"
    ),
    "subgraph_without_checkpoints": Shape([], [("After b?", "y"), DONE], "a, b, y"),
    "subgraph_as_a_node": Shape([], [("After a?", "x")], "a, x"),
    "entrypoint_in_a_step": Shape([], [("First?", "b"), ("After c?", "d")], "a, b, c, d"),
    # Breakpoints
    "breakpoint_before": Shape(
        [], [(f"before {step}", True) for step in "bcd"], "a, b, c, d", skill="gated"
    ),
    "breakpoint_after": Shape(
        [("before b", True)], [("before c", True), ("before d", True)], "a, b, c, d", skill="gated"
    ),
    "breakpoint_before_in_a_node": Shape([], [SHIP], "a, ship a"),
    "breakpoint_after_in_a_node": Shape([], [SHIP], "a, ship a"),
    "breakpoint_before_beside_a_question": Shape([], [("Other?", True), SHIP], "a, ship a"),
    "breakpoint_after_beside_a_question": Shape([], [("Other?", True), SHIP], "a, ship a"),
    "breakpoint_already_passed": Shape([("before confirm", True)], [("After a?", "x")], "a, x"),
    "breakpoint_before_in_a_called_subgraph": Shape([], [SHIP], "a, ship a"),
    "breakpoint_before_behind_a_helper": Shape(
        [], [("before breakpoint_before_behind_a_helper", True)], "a, ship a"
    ),
    "breakpoint_before_in_a_second_subgraph": Shape([], [SHIP, SHIP], "a, ship a, b, ship b"),
    # Failures
    "fallback": Shape([], [MORE, DONE], "wallet", "card"),
    "fallback_then_a_retry_by_policy": Shape([], [MORE], "wallet, ship #2", "card, ship"),
    "fallback_then_a_retry_by_an_operator": Shape(
        [], [MORE, RETRY], "wallet, ship #2", "card, ship"
    ),
    "fallback_inside_a_retried_task": Shape([], [MORE, DONE], "wallet, ship #2", "card, ship"),
    "fallback_after_a_retried_task": Shape([], [MORE, DONE], "wallet", "card, card #2"),
    "fallback_after_a_child": Shape([], [MORE, DONE], "wallet", "card"),
    "own_retry_loop": Shape([], [MORE, DONE], "a #2", "a"),
    "failed_on_a_refusal": Shape([], [RETRY, DONE], "a, b #2", "b"),
    # This error does not show that nothing was done, so the question is a needed one.
    "failed_on_another_error": Shape([], [RETRY, ("unknown decline", AGAIN), DONE], "a, b #2", "b"),
    "failed_after_its_retries": Shape([], [RETRY], "a, b #3", "b, b #2"),
    "failed_inside_a_subgraph": Shape([], [RETRY], "a, b #3", "b, b #2"),
    "failed_after_an_answer": Shape([("Who?", "a")], [RETRY], "a"),
    "failed_after_a_refusal_and_a_fallback": Shape([], [RETRY], "wallet", "card"),
    "failed_after_a_decline_and_a_fallback": Shape([], [RETRY], "wallet", "card"),
    "failed_on_a_misshapen_answer": Shape([], [("Who?", "a"), RETRY, ("Who?", {"name": "a"})], "a"),
    "failed_on_a_child": Shape([], [RETRY], "a, b #2", "b"),
    # Last, so that its timer still runs when the store is written.
    "running_timer": Shape([], [("Who?", "c"), DONE], "a, b, c"),
}
