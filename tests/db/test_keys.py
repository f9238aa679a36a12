from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from stepwell.db.keys import Keyspace, decode, encode

texts = st.text(st.characters() | st.sampled_from(":{}*?[]\\%\ud800"))


@given(texts)
def test_any_text_survives_encoding_and_has_no_meaning_to_redis(text):
    assert decode(encode(text)) == text
    assert not set(encode(text)) & set(":{}*?[]\\ \r\n")


@given(texts, st.lists(texts, min_size=1))
def test_keys_of_a_tenant_share_one_cluster_slot(tenant, parts):
    keys = Keyspace.of_tenant("app", tenant)
    assert key_slot(keys.key(*parts).encode()) == key_slot(keys.base.encode())


def test_names_that_look_alike_give_different_keys():
    keys = [
        Keyspace.of_tenant("app", "a").key("b", "c"),
        Keyspace.of_tenant("app", "a").key("b:c"),
        Keyspace.of_tenant("app", "a").key("b%3Ac"),
        Keyspace.of_tenant("app", "a}:b").key("c"),
        Keyspace.of_tenant("other", "a").key("b", "c"),
        Keyspace.of_tenant("app", "deployment").key("b", "c"),
        Keyspace.of_deployment("app").key("b", "c"),
    ]
    assert len(set(keys)) == len(keys)
