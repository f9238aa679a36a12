"""The outside world, as the workload's effects meet it."""

import asyncio
import time
import uuid
from contextlib import contextmanager

from stepwell import effect, effect_key
from tests.chaos.ledger import note


@contextmanager
def _call(name):
    call = uuid.uuid4().hex
    note("called", name, call)
    try:
        yield
    finally:
        note("returned", name, call)


def _act(name):
    """A receipt that no replay can work out, so that only the journal can give it back."""
    receipt = uuid.uuid4().hex[:8]
    note("acted", name, receipt)
    return receipt


@effect
async def pay(name, seconds):
    with _call(name):
        await asyncio.sleep(seconds)
        receipt = _act(name)
        await asyncio.sleep(seconds)
    return receipt


@effect
def post(name, seconds):
    with _call(name):
        time.sleep(seconds)
        receipt = _act(name)
        time.sleep(seconds)
    return receipt


@effect(idempotent=True)
async def book(name, seconds):
    note("keyed", name, effect_key())
    await asyncio.sleep(seconds)
    return effect_key()
