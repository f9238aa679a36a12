"""`${NAME}` in a setting, so that `stepwell.toml` needs to hold no secret."""

import os
import re

from stepwell.core.errors import InvalidInputError


def expand(text: str, subject: str) -> str:
    def value(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise InvalidInputError(
                f"{subject} needs the variable {reference[1]}.", "Set it wherever a worker runs."
            )
        return os.environ[reference[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)
