"""Listing a namespace while it is filled, so that it is deleted if it never finds an owner."""

from stepwell.db.scripts import Name, Sender, script


@script
async def begin_upload(redis: Sender, namespace: str, thread: Name | None = None) -> None:
    """A pack names its `thread`, so that it goes with that even if its writer dies."""


@script
async def end_upload(redis: Sender, namespace: str, thread: Name | None = None) -> bool:
    """Whether it found no owner, and is to be deleted."""
