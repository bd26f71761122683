"""At-least-once delivery to one sink, on a background thread so that detection never blocks."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fastad.core.alerts import MessageCallback, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import get_error_message
from fastad.live.alert_pictures import PendingPicture
from fastad.live.deadlines import wait_while
from fastad.live.sinks import DeliveryError, MergingSink, Sink
from fastad.live.spool import Spool

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 30.0  # bounds of the exponential backoff
_NEW_MESSAGE_DELAY_SECONDS = 1.0  # a new message shortens the backoff to this
_MAX_DEFERRAL_SECONDS = 900.0
_PICTURE_TIMEOUT_SECONDS = 10.0  # after which a message is sent without its picture
_MAX_PICTURE_BACKLOG = 500  # with more messages queued, new ones lose their picture


@dataclass(frozen=True, kw_only=True)
class ReceiverStatus:
    """The delivery state of one receiver. It contains no secret.

    Attributes:
        name: A unique display name.
        error: Why delivery is failing, or None if it is not.
        queued_count: Messages that await delivery.
        delivered_count: Messages that it has acknowledged since the `Watch` started.
        failed_attempt_count: Attempts that have failed. Each is retried.
        merged_count: Stale messages that a summary or a later message has replaced.
        dropped_count: Messages that were deleted because the backlog exceeded its limit.
    """

    name: str
    error: str | None = None
    queued_count: int = 0
    delivered_count: int = 0
    failed_attempt_count: int = 0
    merged_count: int = 0
    dropped_count: int = 0


@dataclass(eq=False)
class _QueuedMessage:
    """A message and its delivery state.

    Attributes:
        payload: The JSON text.
        path: Its file in the spool, if it has been written.
        picture: Its picture, if that could not be written to the spool.
        is_restored: Another process wrote it, and may still deliver it.
        failure_count: Failed attempts that this message may have caused.
        error: The error of the last failed attempt.
        deferral_seconds: Its own retry interval; positive once it fails while others succeed.
        retry_at: Monotonic time of the next attempt, if it is deferred or awaits its picture.
    """

    payload: str
    path: Path | None = None
    picture: bytes | None = None
    is_restored: bool = False
    failure_count: int = 0
    error: DeliveryError | None = None
    deferral_seconds: float = 0.0
    retry_at: float = 0.0


class RetryQueue:
    """Sends messages in order, and defers any that fails while others succeed.

    A message is in the spool from `put` until the sink has acknowledged it. Messages left by
    earlier runs are loaded on construction.

    Args:
        sink: The destination.
        spool: Storage for undelivered messages.
        emit_local: Receives notices about the sink, which are not sent to any sink.
        broadcast: Receives notices about the disk, which are also sent to the sinks.
        max_backlog: The number of messages beyond which the oldest are dropped, or None.
    """

    def __init__(
        self,
        sink: Sink,
        spool: Spool,
        emit_local: MessageCallback,
        broadcast: MessageCallback,
        max_backlog: int | None = None,
    ) -> None:
        self._sink, self._spool, self._max_backlog = sink, spool, max_backlog
        self._emit_local, self._broadcast = emit_local, broadcast
        self._entries: dict[_QueuedMessage, None] = {}  # an ordered set, without the deferred ones
        self._deferred_entries: dict[_QueuedMessage, None] = {}
        self._condition = threading.Condition()
        self._is_closed = self._has_new_message = self._is_spool_failing = False
        self._failed_at = self._blocked_until = self._backoff_seconds = 0.0
        self._reported_errors: set[str] = set()  # since the last success
        self._status = ReceiverStatus(name=sink.name)
        self._restore_entries()

    def start(self) -> None:
        """Start the delivery thread."""
        threading.Thread(target=self._run, daemon=True).start()

    def get_status(self) -> ReceiverStatus:
        """Return the current counters, without waiting for the disk or the sink."""
        return replace(self._status, queued_count=len(self._entries) + len(self._deferred_entries))

    def report_connection(self, error: DeliveryError | None) -> None:
        """Report that the sink fails with `error`, or with None that it works."""
        with self._condition:
            self._status = replace(self._status, error=str(error) if error else None)
            if not error and self._reported_errors:
                self._reported_errors.clear()
                self._emit_notice(DiagnosticCode.DELIVERY_RECOVERED, "delivery has recovered")
                self._has_new_message = True
                self._condition.notify_all()
            elif error and str(error) not in self._reported_errors and not self._is_closed:
                self._reported_errors.add(str(error))
                code = (
                    DiagnosticCode.DELIVERY_REJECTED
                    if error.is_rejection
                    else DiagnosticCode.DELIVERY_PENDING
                )
                self._emit_notice(code, f"{error}; retrying")

    def put(self, payload: str, picture: PendingPicture | None = None) -> None:
        """Spool and queue `payload`. This is thread-safe and never waits for the sink.

        It is sent once the JPEG `picture`, if any, is ready. That is then spooled too.
        """
        entry = _QueuedMessage(payload)
        if len(self._entries) + len(self._deferred_entries) >= _MAX_PICTURE_BACKLOG:
            picture = None
        if picture:
            entry.retry_at = time.monotonic() + _PICTURE_TIMEOUT_SECONDS
        with self._condition:
            error = self._store_entry(entry)
            was_failing, self._is_spool_failing = self._is_spool_failing, bool(error)
            self._entries[entry], self._has_new_message = None, True
            self._condition.notify_all()
        if picture:
            picture.add_done_callback(lambda future: self._attach_picture(entry, future.result()))
        directory = str(self._spool.directory)
        if error and not was_failing:
            text = f"cannot save undelivered messages to disk: {get_error_message(error)}"
            self._broadcast(Notice.from_code(directory, DiagnosticCode.WRITE_FAILED, text))
        elif was_failing and not error:
            self._broadcast(
                Notice.from_code(
                    directory,
                    DiagnosticCode.WRITE_RECOVERED,
                    "saving undelivered messages has recovered",
                )
            )

    def close(self, get_deadline: Callable[[], float]) -> None:
        """Wait for delivery, then report the messages that remain spooled or are lost.

        Args:
            get_deadline: Returns the `time.monotonic` deadline. It is polled, so it may change.
        """
        with self._condition:
            self._has_new_message = True
            self._condition.notify_all()
            wait_while(
                self._condition, lambda: self._entries or self._deferred_entries, get_deadline
            )
            self._is_closed = True
            self._condition.notify_all()
            entries = [*self._deferred_entries, *self._entries]
            errors = [error for entry in entries if (error := self._store_entry(entry))]
        self._spool.sync_messages()
        if errors:
            cause = f"not delivered, and not saved to disk ({get_error_message(errors[0])})"
            self._emit_notice(DiagnosticCode.OUTPUT_LOST, f"messages lost: {len(errors)}; {cause}")
        if spooled_count := len(entries) - len(errors):
            text = f"undelivered messages: {spooled_count}; the next run sends them from "
            is_rejected = any(entry.error and entry.error.is_rejection for entry in entries)
            self._emit_notice(
                DiagnosticCode.DELIVERY_ABANDONED
                if is_rejected
                else DiagnosticCode.DELIVERY_PENDING,
                f"{text}{self._spool.directory}",
            )

    def _restore_entries(self) -> None:
        for path in self._spool.list_paths():
            try:
                entry = _QueuedMessage(self._spool.read_message(path), path, is_restored=True)
                self._entries[entry] = None
            except FileNotFoundError:
                continue
            except OSError as error:
                self._emit_notice(
                    DiagnosticCode.OUTPUT_LOST, f"{path} cannot be read: {get_error_message(error)}"
                )
            except ValueError:
                self._emit_notice(
                    DiagnosticCode.OUTPUT_LOST, f"messages lost: 1; {path} is corrupt"
                )
                with suppress(OSError):
                    path.replace(path.with_suffix(".corrupt"))
        if self._entries:
            self._emit_notice(
                DiagnosticCode.DELIVERY_PENDING,
                f"undelivered messages from an earlier run: {len(self._entries)}",
            )
        for directory in self._spool.list_sibling_directories():
            text = f"{directory} holds messages for another path or user on this host"
            self._emit_notice(
                DiagnosticCode.DELIVERY_PENDING,
                f"{text}; to send them, move them to {self._spool.directory}",
            )

    def _store_entry(self, entry: _QueuedMessage) -> OSError | None:
        """Write `entry` to the spool if it is not there, and return the error, if any."""
        if not (entry.is_restored or (entry.path and os.path.exists(entry.path))):
            try:
                entry.path = self._spool.write_message(entry.payload)
            except OSError as error:
                return error
        return None

    def _attach_picture(self, entry: _QueuedMessage, picture: bytes | None) -> None:
        with self._condition:
            if entry in self._entries:
                entry.picture, entry.retry_at = picture, 0.0
                if picture and entry.path:
                    with suppress(OSError):
                        self._spool.write_picture(entry.path, picture)
                        entry.picture = None
                self._condition.notify_all()

    def _check_connection(self) -> None:
        """Report an unreachable sink, until it is reachable or there is a message to try."""
        backoff = 0.0
        while True:
            try:
                self._sink.check_connection()
            except DeliveryError as error:
                self.report_connection(error)
            else:
                if backoff:
                    self.report_connection(None)
                return
            with self._condition:
                backoff = get_next_backoff(backoff)
                if self._condition.wait_for(lambda: self._entries or self._is_closed, backoff):
                    return

    def _merge_backlog(self) -> bool:
        """Let the sink replace stale messages, and return whether it did."""
        if not isinstance(self._sink, MergingSink):
            return False
        with self._condition:
            entries = [*self._deferred_entries, *self._entries]
            replacements = self._sink.merge_backlog([entry.payload for entry in entries])
            for index, payload in replacements.items():  # first, so that a crash loses nothing
                if payload is not None:
                    entries[index].payload = payload
                    if path := entries[index].path:
                        with suppress(OSError):
                            self._spool.replace_message(path, payload)
            skipped_indexes = [index for index, payload in replacements.items() if payload is None]
            for index in skipped_indexes:
                self._remove_entry(entries[index])
            self._increment_counter("merged_count", len(skipped_indexes))
        return bool(replacements)

    def _truncate_backlog(self) -> bool:
        """Drop the oldest messages beyond `max_backlog`, and return whether there were any."""
        if self._max_backlog is None or self.get_status().queued_count <= self._max_backlog:
            return False
        with self._condition:
            entries = [*self._deferred_entries, *self._entries][: -self._max_backlog]
        for entry in entries:
            self._remove_entry(entry)
        text = f"over {self._max_backlog:,} messages are undelivered; the oldest are being deleted"
        if text not in self._reported_errors:
            self._reported_errors.add(text)
            self._emit_notice(DiagnosticCode.OUTPUT_LOST, text)
        self._increment_counter("dropped_count", len(entries))
        return True

    def _increment_counter(self, name: str, count: int = 1) -> None:
        with self._condition:
            self._status = replace(self._status, **{name: getattr(self._status, name) + count})

    def _run(self) -> None:
        self._check_connection()
        while entry := self._wait_for_entry():
            if self._merge_backlog() or self._truncate_backlog():
                self._has_new_message = True
                continue
            if not (error := self._send_entry(entry)):
                continue
            if entry.deferral_seconds and not error.affects_all_messages:
                self._defer_entry(entry)
            elif entry.failure_count >= error.max_blocking_attempts and self._probe_sink(entry):
                self._defer_entry(entry)
                self._send_backlog()
            else:
                self._failed_at = time.monotonic()
                self._backoff_seconds = get_next_backoff(self._backoff_seconds)

    def _wait_for_entry(self) -> _QueuedMessage | None:
        """Return the next message once it is due, or None once the queue is closed."""
        while not self._is_closed:
            if self._backoff_seconds or not self._entries:  # fsync must not delay a first try
                self._spool.sync_messages()
            with self._condition:
                entry = next(iter(self._entries), None) or min(
                    self._deferred_entries, key=lambda entry: entry.retry_at, default=None
                )
                max_backoff = _NEW_MESSAGE_DELAY_SECONDS if self._has_new_message else math.inf
                resume_at = self._failed_at + min(self._backoff_seconds, max_backoff)
                due_at = max(resume_at, self._blocked_until, entry.retry_at) if entry else math.inf
                if self._is_closed:
                    break
                if (timeout := due_at - time.monotonic()) <= 0:
                    self._has_new_message = False
                    return entry
                self._condition.wait(min(timeout, _MAX_DEFERRAL_SECONDS))
        return None

    def _probe_sink(self, failing_entry: _QueuedMessage) -> bool:
        """Return whether another message is delivered, which isolates `failing_entry` as the cause.

        The oldest and the newest of the messages with the lowest failure count are tried.
        """
        with self._condition:
            entries = [entry for entry in self._entries if entry is not failing_entry]
        min_failure_count = min((entry.failure_count for entry in entries), default=0)
        candidates = [entry for entry in entries if entry.failure_count == min_failure_count]
        for entry in candidates[:1] + candidates[1:][-1:]:
            if self._is_closed:
                break
            if not (error := self._send_entry(entry)) or error.affects_all_messages:
                return error is None
        return False

    def _send_backlog(self) -> None:
        """Try each message once. The sink has just accepted one, so failures are deferred."""
        with self._condition:
            entries = list(self._entries)
        for entry in entries:
            if self._is_closed:
                break
            if error := self._send_entry(entry):
                if error.affects_all_messages:
                    break
                self._defer_entry(entry)

    def _send_entry(self, entry: _QueuedMessage) -> DeliveryError | None:
        """Send `entry` once and remove it on success. Return the error, if any."""
        if entry.is_restored and entry.path and not os.path.exists(entry.path):
            self._remove_entry(entry)
            return None
        picture = entry.picture or (self._spool.read_picture(entry.path) if entry.path else None)
        try:
            self._sink.send(entry.payload, picture)
        except DeliveryError as error:
            self._increment_counter("failed_attempt_count")
            entry.error = error.with_traceback(None)
            entry.failure_count += not error.affects_all_messages
            if error.retry_after is not None:
                delay = max(error.retry_after, get_next_backoff(self._backoff_seconds))
                self._blocked_until = time.monotonic() + delay
            if error.affects_all_messages or not entry.deferral_seconds:
                self.report_connection(error)
            return error
        self._backoff_seconds = 0.0
        self.report_connection(None)
        self._increment_counter("delivered_count")
        self._remove_entry(entry)
        return None

    def _remove_entry(self, entry: _QueuedMessage) -> None:
        with self._condition:
            if entry.path:
                with suppress(OSError):  # the next run then sends a duplicate
                    self._spool.delete_message(entry.path)
            del (self._deferred_entries if entry.deferral_seconds else self._entries)[entry]
            self._condition.notify_all()

    def _defer_entry(self, entry: _QueuedMessage) -> None:
        if not entry.deferral_seconds:
            self._reported_errors.clear()
            self.report_connection(None)
            text = f"one message fails while others succeed ({entry.error}); retrying it later"
            self._emit_notice(DiagnosticCode.DELIVERY_PENDING, text)
        with self._condition:
            self._entries.pop(entry, None)
            self._deferred_entries[entry] = None
            entry.deferral_seconds = min(_MAX_DEFERRAL_SECONDS, 2 * entry.deferral_seconds or 1.0)
            entry.retry_at = time.monotonic() + entry.deferral_seconds

    def _emit_notice(self, code: DiagnosticCode, text: str) -> None:
        self._emit_local(Notice.from_code(self._sink.name, code, text))


def get_next_backoff(backoff_seconds: float) -> float:
    """Return twice `backoff_seconds`, clamped to the minimum and maximum backoff."""
    return min(MAX_BACKOFF_SECONDS, max(MIN_BACKOFF_SECONDS, 2 * backoff_seconds))
