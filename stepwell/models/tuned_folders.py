"""The record that `stepwell tune` leaves in a model's folder."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stepwell.core.errors import ConflictError, InvalidInputError

_RECORD = "tuning.json"
_FORMAT = 1
_TUNE = ("torch", "transformers", "peft", "onnx")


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


def require_tune_extra(purpose: str) -> None:
    """Refuse without the tune extra. It imports nothing, so that the refusal comes at once."""
    if missing := [name for name in _TUNE if find_spec(name) is None]:
        raise InvalidInputError(
            f"{purpose} needs Stepwell's tune extra, and this Python lacks {', '.join(missing)}.",
            "In a clone of Stepwell, run  pip install '.[tune]'  or  make install-tune.",
        )
