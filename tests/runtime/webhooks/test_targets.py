"""The guard alone. Nothing here opens a connection or resolves a name."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import InvalidInputError
from stepwell.config.settings import Settings
from stepwell.core.settings import load_settings
from stepwell.runtime.runs.webhook_targets import Target

SETTINGS = Settings(
    webhook_hosts="Hooks.Example.com, *.example.org http://billing:8080/ http://[0::1]:9000"
)


def is_listed(url):
    try:
        Target.of(url).require_listed(SETTINGS)
    except InvalidInputError:
        return False
    return True


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.example.com",
        "HTTPS://HOOKS.example.com:443/a/b?c=d@e#f",
        "https://name:pass%40word@hooks.example.com/",
        "https://a.b.example.org/",
        "http://billing:8080/hook",
        "http://[::1]:9000/",
    ],
)
def test_listed_host_is_allowed_however_it_is_spelt(url):
    assert is_listed(url)


@pytest.mark.parametrize(
    "url",
    [
        "http://hooks.example.com/",
        "https://hooks.example.com:8443/",
        "http://billing/",
        "https://billing:8080/",
        "https://example.org/",
        "https://notexample.org/",
        "https://.example.org/",
        "https://a.example.org:8443/",
        "https://*.example.org/",
        "https://hooks.example.com.other.test/",
        "https://hooks.example.com@other.test/",
        "https://hooks.example.com:443@other.test/",
        "https://other.test#@hooks.example.com/",
        "https://other.test?.example.org",
        "https://other.test/.example.org",
        "https://other.test\\@hooks.example.com/",
        "https://a@other.test@hooks.example.com/",
        "https://other.test%2f.example.org/",
        "https://other.test%00.example.org/",
        "https://hooks.example.com\t/",
        "https://hooks.example.com/\r\nx-injected: 1",
        " https://hooks.example.com/",
        "https://hooks\u3002example.com/",
        "https://xn--.example.org\u2100/",
        "https://hooks.example.com:0/",
        "https://hooks.example.com:65979/",
        "http://[::1%25lo]:9000/",
        "//hooks.example.com/",
        "/relative",
        "file://hooks.example.com/x",
        "https:///hooks.example.com",
        "",
        pytest.param("https://hooks.example.com/" + "a" * 2048, id="long"),
        7,
    ],
)
def test_url_that_only_looks_like_a_listed_one_is_refused(url):
    assert not is_listed(url)


@pytest.mark.parametrize("host", ["2130706433", "0x7f.1", "127.1", "0177.0.0.1", "a.0x7f"])
def test_address_in_disguise_is_no_host(host):
    with pytest.raises(InvalidInputError, match="not a plain http"):
        Target.of(f"http://{host}/")


PIECES = ["hooks.example.com", ".example.org", "other.test", "xn--", *"@:/\\?#%[].0 \n", "%2e"]


@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_whatever_is_allowed_would_be_sent_to_a_listed_host(pieces):
    url = "https://" + "".join(pieces)
    if is_listed(url):
        sent_to = Target.of(url).url
        host = sent_to.raw_host.decode()
        assert host == "hooks.example.com" or host.endswith(".example.org")
        assert sent_to.port in (None, 443)


def test_refusal_names_the_setting_and_no_secret_of_the_url():
    with pytest.raises(InvalidInputError) as refusal:
        Target.of("https://me:hunter2@other.test/hunter2?key=hunter2").require_listed(SETTINGS)
    assert "https://other.test are not allowed" in str(refusal.value)
    assert "STEPWELL_WEBHOOK_HOSTS" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def may_be_at(host, address, **settings):
    return Target.of(f"https://{host}/").may_be_at(ip_address(address), Settings(**settings))


def test_name_may_not_resolve_to_a_private_address():
    private = [
        *("127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1"),
        *("100.64.0.1", "192.0.0.200", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1"),
        *("fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1"),
        *("64:ff9b:1::1", "2002:a00:1::", "2001::1"),
    ]
    assert [each for each in private if may_be_at("hooks.example.com", each)] == []
    public = ["93.184.215.14", "2606:2800::1", "64:ff9b::93.184.215.14"]
    assert [each for each in public if may_be_at("hooks.example.com", each)] == public


def test_private_address_is_allowed_where_it_was_asked_for():
    assert may_be_at("billing", "10.1.2.3", webhook_networks="10.1.0.0/16")
    assert not may_be_at("billing", "10.2.2.3", webhook_networks="10.1.0.0/16")
    assert may_be_at("10.2.2.3", "10.2.2.3")
    assert may_be_at("localhost", "::1")
    assert not may_be_at("localhost", "10.2.2.3")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("webhook_hosts", "*"),
        ("webhook_hosts", "https://hooks.example.com/hunter2"),
        ("webhook_hosts", "me:hunter2@hooks.example.com"),
        ("webhook_hosts", "*.10.0.0.1"),
        ("webhook_networks", "10.0.0.1/8"),
        ("webhook_secret", "hunter2"),
        ("webhook_secret", "whsec_hunter2+"),
        ("webhook_secret", "hunter2\xe9"),
        ("webhook_proxy", "socks5://me:hunter2@proxy"),
    ],
)
def test_malformed_setting_is_named_and_not_repeated(name, value):
    with pytest.raises(InvalidInputError, match=f"{name} is not valid: (it|each) should") as error:
        load_settings(**{name: value})
    assert "hunter2" not in str(error.value)


def test_settings_reach_another_process_unchanged(monkeypatch):
    for name, value in SETTINGS.as_environment().items():
        monkeypatch.setenv(name, value)
    assert load_settings().webhook_hosts == SETTINGS.webhook_hosts
