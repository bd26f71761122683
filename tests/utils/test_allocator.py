"""The allocator settings, each in a new process."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
from fastad.utils.allocator import enable_huge_pages, trim_heap

def count_advised_ranges():
    with open("/proc/self/smaps") as file:
        return sum(line.startswith("VmFlags") and " hg" in line for line in file)

print(count_advised_ranges())
enable_huge_pages()
trim_heap()
print(count_advised_ranges())
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs glibc and transparent huge pages",
)
def test_heap_uses_huge_pages_after_trimming():
    count_before, count_after = subprocess.check_output([sys.executable, "-c", SCRIPT]).split()
    assert int(count_after) > int(count_before)
