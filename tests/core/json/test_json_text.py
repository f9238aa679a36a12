import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.core.json.json_text import from_json, to_json

texts = st.text(st.characters(codec=None, exclude_categories=()))
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@given(data)
def test_plain_data_comes_back_as_it_was(value):
    assert repr(from_json(to_json(value))) == repr(value)


@pytest.mark.parametrize("value", ["\ud800", 10**400, json.loads("[" * 300 + "]" * 300)])
def test_what_strains_an_encoder_comes_back_too(value):
    assert from_json(to_json(value)) == value


@given(texts)
def test_text_is_spelt_the_same_beside_a_surrogate_which_takes_the_other_encoder(text):
    assert to_json([text, "\ud800"]).startswith(to_json([text])[:-1])
