from stepwell.config.settings import Settings
from tests.support.settings_page import PAGE, descriptions, refreshed


def test_every_setting_has_a_docstring():
    assert set(descriptions()) == set(Settings.model_fields)


def test_manual_lists_every_setting_as_it_is_now():
    assert PAGE.read_text("utf-8") == refreshed(), "Run `make settings-page`."
