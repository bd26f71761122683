"""A function call in a child process, whose imports and memory end with it."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from fastad.errors import FastadError, get_error_message

_POLL_SECONDS = 0.2
_NICENESS = 19


def call_in_subprocess[T](fn: Callable[[], T], is_cancelled: Callable[[], bool]) -> T:
    """Return the result of the picklable `fn` in a new interpreter with a low priority.

    Unlike a spawned `multiprocessing` worker, that does not run the caller's script again.

    Raises:
        FastadError: The call failed, or was killed because `is_cancelled` returned true.
    """
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        process_group=0,  # Ctrl-C reaches only the parent
    ) as process:
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:  # the exit status then reports the failure
            pickle.dump(fn, process.stdin)
        process.stdin = None
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, error_output = process.communicate(timeout=_POLL_SECONDS)
                break
            if is_cancelled():
                process.kill()
    if process.returncode == 1 and (lines := error_output.splitlines()):
        raise FastadError(lines[-1].decode(errors="replace"))
    if process.returncode:
        raise FastadError(f"a child process ended with status {process.returncode}")
    return pickle.loads(output)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(_NICENESS)
    try:
        with open(os.dup(1), "wb") as result_file:
            os.dup2(2, 1)  # so that a library's output cannot corrupt the result
            pickle.dump(pickle.load(sys.stdin.buffer)(), result_file)
    except Exception as error:
        sys.exit(" ".join(get_error_message(error).split()) or type(error).__name__)
