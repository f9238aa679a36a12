import pytest

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.improve.cases import Case, parse_cases, read_cases, write_cases

LINES = '{"input": {"a": "é\u2028"}, "expected": null}\n{"input": 2, "expected": {"b": 3}}'
CASES = [Case(input={"a": "é\u2028"}, expected=None), Case(input=2, expected={"b": 3})]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_reads_alike_however_it_was_saved_and_can_be_added_to(encoding, tmp_path):
    path = tmp_path / "evals.jsonl"
    path.write_bytes(LINES.replace("\n", "\r\n \r\n").encode(encoding))
    assert read_cases(path) == CASES
    added = Case(input=1, expected=1, answers=[True], memories=["Likes tea"])
    write_cases(path, [added], append=True)
    assert read_cases(path) == [*CASES, added]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("{'input': 1}", "It is not JSON"),
        ("[1]", "It is no case"),
        ('{"input": 1}', "no 'expected'"),
        ('{"input": 1, "expected": 1, "source": []}', "Did you mean 'sources'"),
        ('{"input": 1, "expected": 1, "sources": "a.md"}', "'sources' should be a valid list"),
        ('{"input": NaN, "expected": 1}', "holds nan"),
        pytest.param("[" * 100_000, "It is not JSON", id="deep"),
    ],
)
def test_bad_case_is_refused_with_its_line(line, fault):
    with pytest.raises(InvalidInputError, match=f"evals.jsonl, line 4: .*{fault}"):
        parse_cases(f"{LINES}\n\n{line}".encode())


def test_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="Cannot read"):
        read_cases(tmp_path / "none.jsonl")
    with pytest.raises(InvalidInputError, match="Cannot write"):
        write_cases(tmp_path / "none" / "evals.jsonl", CASES)
