"""Printing and shutdown for the commands that run until a signal."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import click

import fastad
from fastad.cli import formatting
from fastad.cli.terminal import print_diagnostic
from fastad.defaults import SAVE_TIMEOUT_SECONDS

# Time allowed from the last message to the exit, even if writing to stdout blocks.
_FORCE_EXIT_DELAY_SECONDS = 4.0
_READER_JOIN_TIMEOUT_SECONDS = 0.5


def print_message(message: fastad.Alert | fastad.Notice, as_json: bool) -> None:
    """Print an alert to stdout, as JSON if `as_json`, or a notice to stderr."""
    if isinstance(message, fastad.Alert):
        click.echo(message.to_json() if as_json else formatting.format_alert(message))
    else:
        level = "error" if message.kind in ("error", "rejected", "unsaved") else "note"
        print_diagnostic(
            level, f"{message.time:%Y-%m-%d %H:%M:%S}  {message.source}: {message.text}"
        )


def handle_stop_signals(stop_fn: Callable[[], None], watcher: fastad.Watch | None) -> None:
    """On SIGINT, SIGTERM or SIGHUP call `stop_fn`, and exit with status 1 if shutdown hangs.

    `watcher`, if any, is first given time to save its clips.
    """

    def stop_then_force_exit() -> None:
        stop_fn()
        if watcher:
            watcher.join(SAVE_TIMEOUT_SECONDS)
        time.sleep(_FORCE_EXIT_DELAY_SECONDS)
        os._exit(1)

    def handle_signal(*signal_and_frame: object) -> None:
        # The interrupted thread may hold a lock that `stop_fn` needs.
        threading.Thread(target=stop_then_force_exit, daemon=True).start()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # by nohup
        signal.signal(signal.SIGHUP, handle_signal)


def exit_process(has_failed: bool) -> NoReturn:
    """Exit with status 1 if `has_failed`, or else 0, even while a camera's reader is blocked."""
    from fastad.live.packet_reader import join_reader_threads

    if not join_reader_threads(_READER_JOIN_TIMEOUT_SECONDS):
        # A normal interpreter shutdown would block until the readers' network timeout.
        os._exit(has_failed)
    sys.exit(has_failed)
