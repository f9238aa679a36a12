"""Listing a namespace while it is filled, so that it is deleted if it never finds an owner."""

from stepwell.db.scripts import Sender, script


@script
async def begin_upload(redis: Sender, namespace: str) -> None: ...


@script
async def end_upload(redis: Sender, namespace: str) -> bool:
    """Whether it found no owner, and is to be deleted."""
