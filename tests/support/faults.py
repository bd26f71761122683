"""Replacements for functions that a test makes fail."""

import errno


def raise_disk_full(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")
