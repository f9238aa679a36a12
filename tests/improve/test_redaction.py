import json

import pytest

from stepwell.improve.redaction import redact

TOKEN = "ghp_" + "a1B2c3" * 6
KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow\nIBAAKC\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"use {TOKEN} now", "use [secret] now"),
        (f"a\n{KEY}\nb", "a\n[secret]\nb"),
        ("postgres://app:hunter2@localhost/db", "postgres://app:[secret]@localhost/db"),
        ("password=hunter2, please", "password=[secret], please"),
        ("Authorization: Bearer abc123.def456", "Authorization: Bearer [secret]"),
        ("curl -u bob:p4ss&w;rd -s", "curl -u bob:[secret] -s"),
        ("see " + KEY[:38].replace("\n", "\n> "), "see [secret]"),
        ("write to a.b+c@example.org.", "write to [email]."),
        ("call +44 20 7946 0958 or (202) 555-0143", "call [phone] or [phone]"),
        ("card 4111 1111 1111 1111", "card [card]"),
        ("pay DE89 3704 0044 0532 0130 00", "pay [account]"),
        ("from 203.0.113.9.", "from [ip]."),
        ("in /home/someone/app", "in /home/[personal]/app"),
    ],
    ids=range(13),
)
def test_a_private_value_is_known_by_its_shape(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Roll back v1.42.0 at 2025-03-01T10:15:00+01:00, migration 0042_add_index",
        "Order 4111111111111112 costs 1299.50; see http://127.0.0.1:8000/a and pkg@1.2.3",
        "The password is wrong, and the bearer token expired. max_tokens=100",
        '{"name":  "deploy", "next_page_token": "abc", "ok": true, "users": 5}',
        "Unexpected token: EOF after token = lexer.next(), with Bearer $TOKEN",
    ],
    ids=range(5),
)
def test_ordinary_text_is_left_as_it_is(text):
    assert redact(text) == text


def test_what_a_field_gives_away_is_removed_everywhere():
    result = {"customer": {"name": "Test Person", "plan": "gold"}, "apiKey": "tulip", "pin": 1234}
    chat = ["Hello, u-77 here", json.dumps(result), "Dear Person, your key is tulip."]

    said, returned, reply = redact(chat, known=["u-77"])

    assert said == "Hello, [personal] here"
    assert json.loads(returned) == {
        "customer": {"name": "[personal]", "plan": "gold"},
        "apiKey": "[secret]",
        "pin": "[secret]",
    }
    assert reply == "Dear [personal], your key is [secret]."


def test_keys_are_redacted_too():
    assert redact({"a@example.org": [1, None]}) == {"[email]": [1, None]}


@pytest.mark.parametrize(
    "value",
    [
        {"customers": [{"name": "Tulip"}]},
        {"Name": "Tulip", "emailAddress": "a@example.org"},
        {"api_keys": ["tulip"]},
        {"arguments": ["--password", "tulip"]},
        "deploy --api-key tulip",
        "curl -s -u admin:tulip http://127.0.0.1/",
    ],
    ids=["plural", "contact", "plural secret", "list of words", "option", "curl"],
)
def test_private_value_is_known_in_a_list_and_on_a_command_line(value):
    assert "tulip" not in str(redact([value, "It is tulip."])).lower()
