"""The proof that a worker holds a run, which every write of that worker carries."""

from typing import NamedTuple


class Fence(NamedTuple):
    """The arguments of `require_epoch` in `lua/lib/fence.lua`."""

    run: str
    epoch: int


UNFENCED = Fence("", 0)
