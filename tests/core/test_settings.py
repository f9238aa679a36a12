import os
from pathlib import Path

import pytest

from stepwell import InvalidInputError
from stepwell.config.settings import Settings
from stepwell.core.settings import export_dotenv, load_settings, misspelt_variables

TOML, DOTENV = Path("stepwell.toml"), Path(".env")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))


def refusal(**overrides):
    with pytest.raises(InvalidInputError) as caught:
        load_settings(**overrides)
    return str(caught.value)


def test_arguments_beat_the_environment_which_beats_dotenv_which_beats_the_toml_file():
    TOML.write_text('tenant = "toml"\nprefix = "kept"')
    assert load_settings().tenant == "toml"
    DOTENV.write_text("export STEPWELL_TENANT='dotenv' # why")
    assert load_settings().tenant == "dotenv"
    os.environ["STEPWELL_TENANT"] = "environment"
    assert load_settings().tenant == "environment"
    settings = load_settings(tenant="argument")
    assert (settings.tenant, settings.prefix) == ("argument", "kept")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_read_the_same_however_they_were_saved(encoding, newline):
    TOML.write_text('tenant = "café"\nlease_seconds = 3\n', encoding, newline=newline)
    DOTENV.write_text("STEPWELL_PREFIX=shop\nSTEPWELL_IDLE_SECONDS=7\n", encoding, newline=newline)
    found = load_settings()
    assert (found.tenant, found.prefix) == ("café", "shop")
    assert (found.lease_seconds, found.idle_seconds) == (3, 7)


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "inf"])
def test_bad_value_is_named_with_the_place_that_set_it(value):
    TOML.write_text(f'lease_seconds = "{value}"')
    assert "lease_seconds in stepwell.toml is not valid" in refusal()
    DOTENV.write_text(f"STEPWELL_LEASE_SECONDS={value}")
    assert "STEPWELL_LEASE_SECONDS in .env is not valid" in refusal()
    os.environ["STEPWELL_LEASE_SECONDS"] = value
    assert "STEPWELL_LEASE_SECONDS in the environment is not valid" in refusal()
    assert "argument lease_seconds is not valid" in refusal(lease_seconds=value)


@pytest.mark.parametrize("key", ["redis_ulr", "redis-url", "REDIS_URL", "STEPWELL_REDIS_URL"])
def test_misspelt_key_is_refused_with_the_one_that_was_meant(key):
    assert "Did you mean redis_url?" in refusal(**{key: "redis://host"})
    TOML.write_text(f'{key} = "redis://host"')
    assert f"{key} in stepwell.toml is not a setting. Did you mean redis_url?" in refusal()


def test_settings_inside_a_table_are_refused_rather_than_ignored():
    TOML.write_text('[stepwell]\ntenant = "acme"')
    assert "top level" in refusal()


def test_missing_tenant_is_refused_rather_than_taken_for_the_default_one():
    assert "argument tenant is not valid" in refusal(tenant=None)


@pytest.mark.parametrize(
    ("file", "text", "place"),
    [
        (TOML, "\nencryption_key = hunter2", "line 2"),
        (DOTENV, 'A=1\n\nSTEPWELL_ENCRYPTION_KEY="hunter2', "Line 3"),
        (DOTENV, "STEPWELL_ENCRYPTION_KEY: hunter2", "Line 1"),
        (DOTENV, "STEPWELL_ENCRYPTION_KEY=hunter2", "16, 24 or 32"),
        (DOTENV, "STEPWELL_LEASE_SECONDS=hunter2", "number"),
        (TOML, 'redis_url = "redis://:hunter2/x@host:6379/0"', "percent-encoded"),
        (TOML, 'redis_url = "redis://:1#hunter2@host"', "percent-encoded"),
        (TOML, 'redis_url = "http://:hunter2@host"', "redis://"),
        (TOML, 'redis_url = "redis://:hunter2@host/first"', "redis://"),
    ],
)
def test_refusal_says_where_the_fault_is_and_repeats_no_secret(file, text, place):
    file.write_text(text)
    message = refusal()
    assert str(file) in message
    assert place in message
    assert "hunter2" not in message


def test_printed_settings_show_no_secret():
    settings = load_settings(redis_url="redis://:hunter2@host", encryption_key="hunter2!" * 2)
    assert "hunter2" not in f"{settings} {settings!r}"


def test_what_other_tools_keep_in_dotenv_is_no_fault():
    DOTENV.write_text("source other.sh\nHOST=db\nSTEPWELL_REDIS_URL=redis://${HOST}/1\n")
    assert load_settings().redis_url == "redis://db/1"


def test_virtual_environment_named_dotenv_is_no_fault():
    DOTENV.mkdir()
    assert load_settings() == Settings()


def test_empty_variable_counts_as_unset():
    TOML.write_text('tenant = "acme"')
    os.environ["STEPWELL_TENANT"] = ""
    assert load_settings().tenant == "acme"


def test_tilde_in_home_is_the_users_folder():
    assert load_settings(home="~/data").home == Path.home() / "data"


def test_another_process_gets_the_same_settings_from_the_environment():
    settings = load_settings(tenant='a "b"', encryption_key="k" * 16, require_review=True)
    os.environ.update(settings.as_environment())
    assert load_settings() == settings.model_copy(update={"home": Path.cwd() / ".stepwell"})


def test_exporting_dotenv_adds_other_programs_variables_and_replaces_none():
    DOTENV.write_text("SOME_API_KEY=new\nSOME_REGION=new\nSTEPWELL_TENANT=acme")
    os.environ["SOME_REGION"] = "old"
    export_dotenv()
    assert (os.environ["SOME_API_KEY"], os.environ["SOME_REGION"]) == ("new", "old")
    assert "STEPWELL_TENANT" not in os.environ


def test_misspelt_variable_is_found_but_an_unrelated_one_is_not():
    os.environ.update(STEPWELL_REDIS_ULR="x", STEPWELL_SERVICE_PORT="1", STEPWELL_TENANT="a")
    assert misspelt_variables() == {"STEPWELL_REDIS_ULR": "STEPWELL_REDIS_URL"}


def test_malformed_json_is_refused_with_its_variable_and_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWELL_MODEL_PRICES", "{")
    with pytest.raises(InvalidInputError, match=r"^STEPWELL_MODEL_PRICES in the environment"):
        load_settings()

    (tmp_path / ".env").write_text("STEPWELL_MCP_SERVERS=tickets")
    with pytest.raises(InvalidInputError) as refusal:
        load_settings()
    assert refusal.value.cause == "STEPWELL_MCP_SERVERS in .env is not valid JSON."
