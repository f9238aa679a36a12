"""`run_skill` needs no services: a test gives the passages, the memories and the answers."""

from pathlib import Path

from stepwell.testing import run_skill

SKILL = Path(__file__).parents[1] / "skills" / "expense"
HOTEL = {"item": "a hotel", "euros": 300}


def test_small_claim_is_paid_and_remembered() -> None:
    result = run_skill(SKILL, {"item": "lunch", "euros": 12}, effects={"pay": None})
    assert result.effects == [{"name": "pay", "arguments": {"item": "lunch", "euros": 12}}]
    assert [memory.text for memory in result.remembered] == ["Was paid 12 euros for lunch"]


def test_large_claim_waits_for_someone_who_sees_the_policy_and_the_history() -> None:
    result = run_skill(SKILL, HOTEL, passages=["150 a night"], memories=["Was paid for a taxi"])
    assert result.questions[0].value == {
        "question": "Pay 300 euros for a hotel?",
        "policy": "150 a night",
        "earlier": ["Was paid for a taxi"],
    }


def test_refused_claim_is_not_paid() -> None:
    result = run_skill(SKILL, HOTEL, answers=[False], effects={"pay": None})
    assert (result.output["paid"], result.effects) == (False, [])
