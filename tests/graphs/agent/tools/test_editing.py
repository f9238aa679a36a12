"""What `edit_file` does to a file's bytes."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.graphs.agent.tools.editing import Edit


def edited(data, old, new):
    return Edit(data, "a", old, new).result()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b'a,"1\n2"\r\nb\r\n', '2"\nb', '3"\nc', b'a,"1\n3"\r\nc\r\n'),
        (b'a,"1\n2"\r\nb\r\n', '1\n2"\nb', '3\n4"\nc', b'a,"3\n4"\r\nc\r\n'),
        (b'a,"1\n2"\r\nb\r\n', "b", "b\nc", b'a,"1\n2"\r\nb\r\nc\r\n'),
        (b'"1\n2"\r\nb\r\nc', "\nb", "", b'"1\n2"\r\nc'),
        (b"a\rb", "a\nb", "a\nb\nc", b"a\rb\rc"),
        (b"a\r\nb\r\n", "\r\n", "\n", b"a\nb\n"),
    ],
)
def test_new_lines_end_as_those_around_them_unless_the_edit_is_about_that(before, old, new, after):
    assert edited(before, old, new) == after


_LINES = st.text("ab\n", max_size=4)


@given(st.lists(st.sampled_from(["a", "b", "a\r", "b\n", "a\r\n", "b\r\r\n"])), _LINES, _LINES)
def test_edit_finds_what_was_read_and_changes_no_more_than_it_must(parts, old, new):
    assume(old)
    text = "".join(parts)
    assert Edit(text.encode(), "a", old, new).count == clean_text(text).count(old)
    assert edited(text.encode(), old, old) == text.encode()


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-16-le"), ("\ufeff", "utf-16-be"), ("\ufeff", "utf-32-be")],
)
def test_wide_encoding_is_kept_whatever_its_mark(mark, encoding):
    before, after = (f"{mark}The price is {price}.\n".encode(encoding) for price in (5, 10))
    assert edited(before, "5", "10") == after


def test_encoding_of_seven_bits_is_not_taken_for_utf_8():
    before, after = (f"価格は {price} です\n".encode("iso2022_jp") for price in (5, "五"))
    assert edited(before, "5", "五") == after


def test_character_that_the_encoding_lacks_is_refused_with_a_remedy():
    text = "Voici ce que nous avons commandé hier pour la réunion de l'équipe: thé"
    with pytest.raises(InvalidInputError, match="convert the file to UTF-8"):
        edited(text.encode("cp1252"), "thé", "茶")
