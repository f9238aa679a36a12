"""The proof that a worker holds a run, which every write of that worker carries."""

from typing import NamedTuple

from stepwell.db.scripts import Verbatim


class Fence(NamedTuple):
    """A run and its epoch, for `require_epoch` in `lua/fence.lua`."""

    run: str
    epoch: Verbatim[int]


UNFENCED = Fence("", 0)
