"""Standing in for a method of a library's class, where the library offers no hook."""

import functools
from collections.abc import Callable
from typing import Any


def wrap_method(owner: type, name: str, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Put `wrapper` in the method's place, with its name and signature, and give the method."""
    method: Callable[..., Any] = getattr(owner, name)
    setattr(owner, name, functools.wraps(method)(wrapper))
    return method
