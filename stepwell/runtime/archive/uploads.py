"""Listing a namespace while it is filled, so that it is deleted if it never finds an owner."""

from stepwell.db.scripts import Name, Sender, script
from stepwell.runtime.fence import UNFENCED, Fence


@script
async def begin_upload(
    redis: Sender, namespace: str, thread: Name | None = None, fence: Fence = UNFENCED
) -> None:
    """A pack names its `thread`, so that it goes with that if its writer dies or is fenced."""


@script
async def end_upload(
    redis: Sender, namespace: str, thread: Name | None = None, fence: Fence = UNFENCED
) -> bool:
    """Whether it found no owner, and is to be deleted."""
