"""Having glibc give freed memory back. It would keep each thread's peak, and those add up."""

import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_OWN_MAPPING_BYTES = 1_000_000


def tune() -> None:
    """For a process that only serves."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)
        set_option(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)


def return_freed_memory() -> None:
    """Python's collector goes by the number of objects, and would leave large garbage for long."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
