"""The record that `stepwell tune` leaves in a model's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwell.core.errors import ConflictError

_RECORD = "tuning.json"
_FORMAT = 1


def write_record(folder: Path, fields: Mapping[str, Any]) -> None:
    (folder / _RECORD).write_text(json.dumps({"format": _FORMAT, **fields}, indent=2))


def check_format(folder: Path) -> None:
    """A folder without a record of ours is an ordinary model."""
    try:
        found = json.loads((folder / _RECORD).read_bytes())["format"]
    except (OSError, ValueError, LookupError, TypeError):
        return
    if found != _FORMAT:
        raise ConflictError(
            f"The model in {folder} was tuned in format {found!r:.20}, and this Stepwell reads "
            f"format {_FORMAT}.",
            "Upgrade Stepwell, or tune it again.",
        )
