"""Loading settings, with errors that name the setting at fault."""

from typing import Any

from stepwell.config.settings import Settings


def load_settings(**overrides: Any) -> Settings:
    return Settings(**overrides)
