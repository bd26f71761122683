"""An event loop for a Dask client, on a thread that is always joined."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tornado.ioloop import IOLoop


@contextmanager
def run_io_loop() -> Iterator[IOLoop]:
    """Run a Tornado loop on a new thread until the context exits.

    A client that fails to connect never stops a loop of its own, and a process with a second thread
    cannot fork workers.
    """
    started, stop_event = Future[IOLoop](), asyncio.Event()

    async def run_until_stopped() -> None:
        started.set_result(IOLoop.current())
        await stop_event.wait()

    thread = threading.Thread(target=asyncio.run, args=[run_until_stopped()], daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        started.result().add_callback(stop_event.set)
        thread.join()
