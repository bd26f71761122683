"""The `fastad` command-line interface. NumPy and PyAV are imported only when a subcommand runs."""

import atexit
import gc
import os

from fastad.utils.allocator import limit_malloc_arenas, suspend_garbage_collection

with suspend_garbage_collection():
    from fastad.cli.command_group import cli as cli
    from fastad.cli.common import run_command


def main() -> None:
    """Configure the process for video decoding, and run the `fastad` command."""
    # The matrices are too small to gain from BLAS threads, which busy-wait on the decoder's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    limit_malloc_arenas()
    atexit.register(gc.freeze)  # skips the final garbage collection over NumPy and PyAV objects
    run_command(cli, "fastad")
