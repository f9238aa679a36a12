import pickle

import pytest

import stepwell
from stepwell import NotFoundError, SkillError, StepwellError
from stepwell.core.errors import WaitTimeoutError, describe

KINDS = [getattr(stepwell, name) for name in stepwell.__all__ if name.endswith("Error")]


@pytest.mark.parametrize("kind", [SkillError, WaitTimeoutError])
def test_cause_and_remedy_make_the_text_and_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("It is late.", "Come earlier.")))

    assert (type(error), error.cause, error.remedy) == (kind, "It is late.", "Come earlier.")
    assert str(error) == "It is late. Come earlier."


def test_error_that_was_recorded_with_only_its_text_has_that_as_its_cause():
    error = Exception.__new__(SkillError, "It is late.")

    assert (error.cause, error.remedy) == ("It is late.", "")


def test_each_kind_has_a_code_of_its_own():
    assert StepwellError in KINDS
    assert len({kind.code for kind in KINDS}) == len(KINDS)


async def test_error_of_the_memory_service_reaches_the_client_with_its_fields(stack):
    with pytest.raises(NotFoundError) as raised:
        await stack.app.knowledge.retrieve("absent", "refunds")

    assert "'absent'" in raised.value.cause
    assert "ingest" in raised.value.remedy.lower()
    assert raised.value.remedy not in raised.value.cause


@pytest.mark.parametrize("before", [10, 3975])
def test_description_holds_no_part_of_a_secret(before, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "correct-horse-battery-staple")

    described = describe(OSError("." * before + " correct-horse-battery-staple was refused"))

    assert "[secret]" in described
    assert "correct" not in described
