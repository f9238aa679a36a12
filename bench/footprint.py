"""What Redis holds, by its own MEMORY USAGE."""

import itertools
import re
from collections import Counter

_OWNER = re.compile(r"^[^:]+:(\{[^}]+\}:)?")
_ID = re.compile(r"^(run|thread):[^:]+")


def bytes_by_kind(client):
    """Every key, under its name without the prefix, the tenant and the id of its run or thread."""
    sizes, keys = Counter(), iter(set(client.scan_iter(count=5000)))
    while some := list(itertools.islice(keys, 5000)):
        pipeline = client.pipeline(transaction=False)
        for key in some:
            pipeline.memory_usage(key, samples=0)
        for key, size in zip(some, pipeline.execute(), strict=True):
            name = _ID.sub(r"\1", _OWNER.sub("", key))
            sizes["queue" if name.startswith("queue:") else ":".join(name.split(":")[:2])] += (
                size or 0
            )
    return sizes


def print_kinds(sizes, count, unit):
    """The kinds that hold a hundredth or more."""
    for kind, size in sizes.most_common():
        if size >= sizes.total() / 100:
            print(f"    {kind:22} {size / count:8,.0f} bytes a {unit}", flush=True)
