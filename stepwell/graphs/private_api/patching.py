"""Standing in for a function of a library, where the library offers no hook."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

unpatched: dict[Callable[..., Any], Callable[..., Any]] = {}
"""By each wrapper that has been applied, the function whose place it took."""


class Patch(NamedTuple):
    owner: object
    name: str
    wrapper: Callable[..., Any]

    def apply(self) -> None:
        unpatched[self.wrapper] = function = getattr(self.owner, self.name)
        setattr(self.owner, self.name, functools.update_wrapper(self.wrapper, function))
