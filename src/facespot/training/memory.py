"""Allocator settings for a training process."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from returning freed tensors to the kernel; the page faults cost a fifth of each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
