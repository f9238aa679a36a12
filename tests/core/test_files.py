import pytest

from stepwell import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.files import placed_lines, read_at_most
from stepwell.memory.index.embedder import load_model
from stepwell.memory.knowledge.service.ranking import Reranker
from stepwell.models.adapter_chat import AdapterChatModel
from stepwell.models.tuned_folders import check_format, write_record


def test_a_file_is_read_up_to_its_limit_and_an_endless_one_no_further(tmp_path):
    (file := tmp_path / "file").write_bytes(b"12345")
    assert read_at_most(file, 5) == b"12345"
    for path in (file, "/dev/zero"):
        with pytest.raises(InvalidInputError, match="past the limit of 4 bytes"):
            read_at_most(path, 4)
    for path in (tmp_path, tmp_path / "gone\udcff"):
        with pytest.raises(NotFoundError, match="Cannot read") as error:
            read_at_most(path, 4)
        assert str(error.value).isascii()


def test_lines_break_only_at_line_ends_and_keep_their_numbers():
    data = '"a\u2028b"\r\n\r\n2\r\n'.encode("utf-16")
    assert list(placed_lines(data, "f")) == [('"a\u2028b"', "f, line 1"), ("2", "f, line 3")]


@pytest.mark.parametrize("load", [load_model, Reranker, AdapterChatModel.at])
def test_a_tuned_model_of_a_later_format_is_refused(tmp_path, load):
    write_record(tmp_path, {"epochs": 1})
    check_format(tmp_path)
    write_record(tmp_path, {"format": 2})
    with pytest.raises(ConflictError, match=r"format 2.*Upgrade"):
        load(str(tmp_path))
