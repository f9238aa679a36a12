"""Stepwell runs LangGraph skills durably behind a queue.

`__init__.pyi` lists the public names. Each is imported when first used, because importing
LangGraph takes seconds and a client has no need of it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
