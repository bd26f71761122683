"""Tuning of the garbage collector, and of glibc's malloc where that is the allocator."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_DEFAULT_MMAP_MAX, _MAX_MMAP_THRESHOLD_BYTES = 65536, 2**25
_MADV_HUGEPAGE = 14
_HUGE_PAGE_BYTES, _HUGE_HEAP_BYTES = 2**21, 2**28

_uses_huge_pages = False


def limit_malloc_arenas() -> None:
    """Use one arena for the rest of the process, so that threads reuse each other's memory."""
    _call_libc("mallopt", _M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Return free heap memory to the operating system."""
    _call_libc("malloc_trim", 0)
    if _uses_huge_pages:
        enable_huge_pages()  # trimming has unmapped the advised range


def enable_huge_pages() -> None:
    """Extend the heap with untouched memory, and request transparent huge pages for it.

    That halves the page faults of a scan, and saves the decoder TLB misses. The process keeps freed
    memory until `trim_heap`, and forked workers inherit the setting.
    """
    global _uses_huge_pages
    if not _call_libc("mallopt", _M_TRIM_THRESHOLD, 2 * _HUGE_HEAP_BYTES):
        return
    _uses_huge_pages = True
    _call_libc("mallopt", _M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    _call_libc("mallopt", _M_MMAP_MAX, 0)  # so that the next block comes from the heap
    address = _call_libc("malloc", _HUGE_HEAP_BYTES, result_type=ctypes.c_size_t)
    _call_libc("mallopt", _M_MMAP_MAX, _DEFAULT_MMAP_MAX)
    if address:
        start = ctypes.c_void_p(address + -address % _HUGE_PAGE_BYTES)
        _call_libc("madvise", start, _HUGE_HEAP_BYTES - _HUGE_PAGE_BYTES, _MADV_HUGEPAGE)
        _call_libc("free", ctypes.c_void_p(address))


def raise_mmap_threshold() -> None:
    """Allocate and free a large block, which raises glibc's dynamic mmap threshold.

    Smaller blocks then reuse heap pages instead of mapping new ones.
    """
    bytes(31 * 2**20)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Run a block that creates long-lived objects, such as modules, with no garbage collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This pair moves all objects to the oldest generation without scanning them.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def _call_libc(
    function_name: str, *arguments: int | ctypes.c_void_p, result_type: type = ctypes.c_int
) -> int:
    """Return the result of a C library function, or 0 if this platform lacks it."""
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function.restype = result_type
        return function(*arguments)
    return 0
