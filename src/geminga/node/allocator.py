"""Fits glibc's allocator to a process that passes large buffers between threads."""

import asyncio
import ctypes

TRIM_INTERVAL_S = 30.0

_LIBC = ctypes.CDLL(None)
_SETTINGS = {
    # Or the pages of every run are handed back to the kernel, and faulted in and zeroed again.
    -1: 32 << 20,  # M_TRIM_THRESHOLD
    -3: 16 << 20,  # M_MMAP_THRESHOLD
    # Or each disk thread gets a heap of its own, which keeps the largest buffers that it has read.
    -8: 1,  # M_ARENA_MAX
}


def tune_allocator() -> None:
    if set_option := getattr(_LIBC, "mallopt", None):
        for parameter, value in _SETTINGS.items():
            set_option(parameter, value)


def keep_trimming() -> None:
    """With those settings, a node would keep for good the memory of its largest burst."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(ctypes.c_size_t(0))
        asyncio.get_running_loop().call_later(TRIM_INTERVAL_S, keep_trimming)
