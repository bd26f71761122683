"""A real Dask scheduler and workers on loopback, as separate processes."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import Client

from tests.support.media import REPOSITORY_ROOT


@contextmanager
def run_dask_cluster(directory, worker_count=2):
    """Run `worker_count` workers in `directory`; yield (scheduler address, processes)."""
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_process(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
            command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=directory, env=env, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        env = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "OPENBLAS_NUM_THREADS": "1"}
        start_process("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        options = ["--scheduler-file", scheduler_file, "--nthreads", "1", "--no-nanny"]
        processes = [
            start_process("worker", *options, "--local-directory", directory)
            for _ in range(worker_count)
        ]
        with Client(scheduler_file=str(scheduler_file), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(worker_count, 60)
            address = client.scheduler.address
        yield address, processes
