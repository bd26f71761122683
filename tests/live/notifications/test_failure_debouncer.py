"""`FailureDebouncer`."""

from itertools import cycle, islice

from hypothesis import given
from hypothesis import strategies as st

from fastad.live.notifications.failure_debouncer import FailureDebouncer


def collect_notifications(durations):
    """Return what is sent for a camera that is down and up in turn, for `durations` in seconds."""
    debouncer, now, notifications = FailureDebouncer("gate", "working again"), 0, []
    for index, duration in enumerate(durations):
        if index % 2:
            debouncer.clear_failure(now)
        else:
            debouncer.set_failure("no video", "timed out", now, is_urgent=False)
        notifications += [
            debouncer.pop_notification(now),
            debouncer.pop_notification(now + duration),
        ]
        now += duration
    return list(filter(None, notifications))


def test_brief_outage_is_not_reported():
    assert collect_notifications([3, 1000, 3, 1000]) == []


def test_outage_and_recovery_are_reported_once():
    failure, recovery = collect_notifications([90, 10])
    assert (failure.title, failure.lines[0]) == ("gate: no video", "Timed out")
    assert (recovery.title, recovery.lines[0]) == ("gate: working again", "After 1 min 30 s")


def test_brief_outages_that_recur_are_reported_together():
    _, recovery = collect_notifications([2] * 19 + [10])
    assert recovery.lines[0] == "After 8 interruptions in 30.0 s"


@given(st.integers(60, 2000), st.integers(1, 9000))
def test_flapping_camera_sends_few_notifications_in_a_day(down_seconds, up_seconds):
    cycle_count = 86400 // (down_seconds + up_seconds)
    durations = [*islice(cycle([down_seconds, up_seconds]), 2 * cycle_count - 1), 86400]
    levels = [notification.level for notification in collect_notifications(durations)]
    assert levels in [["failure", "recovery"] * count for count in range(1, 6)]
