"""`Schedule` and `AlertGate`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.core.schedule import Schedule
from fastad.errors import ConfigError
from fastad.live.notifications.alert_gate import AlertGate
from tests.support.notifications import create_alert

MONDAY = datetime(2026, 3, 2)
ALWAYS = Schedule.parse([])


@pytest.mark.parametrize(
    ("periods", "expected_hours"),
    [
        ("mon 9:00-11:00", [9, 10]),
        ("Sunday 22:00 - 01:00", [0, 166, 167]),
        ("23:00-24:00", range(23, 168, 24)),
        ("sat-mon", [*range(24), *range(120, 168)]),
        (["tue, thu 23:00-01:00", "tue 00:00-01:00"], [24, 47, 48, 95, 96]),
        ([], range(168)),
    ],
)
def test_schedule_contains_the_expected_hours_of_the_week(periods, expected_hours):
    schedule = Schedule.parse(periods)
    hours = [hour for hour in range(168) if MONDAY + timedelta(hours=hour) in schedule]
    assert hours == list(expected_hours)


@pytest.mark.parametrize(("day", "expected_hour_count"), [((3, 28), 7), ((10, 24), 9)])
def test_schedule_follows_the_wall_clock_through_daylight_saving(day, expected_hour_count):
    schedule, start = Schedule.parse("sat 22:00-06:00"), datetime(2026, *day, tzinfo=UTC)
    times = [start + timedelta(hours=hour) for hour in range(48)]
    hour_count = sum(time.astimezone(ZoneInfo("Europe/Berlin")) in schedule for time in times)
    assert hour_count == expected_hour_count


@pytest.mark.parametrize(
    "period", ["", "weekdays", "mon-", "mon-tue-wed", "9-17", "25:00-26:00", "8:00-08:00", "8:00"]
)
def test_schedule_rejects_invalid_periods(period):
    with pytest.raises(ConfigError, match="schedule must"):
        Schedule.parse(period)


def select_ids(gate, now, *arguments, local_time=MONDAY, **fields):
    alerts = gate.select_alerts(create_alert(*arguments, **fields), local_time, now)
    return [f"{alert.id} {alert.state}" for alert in alerts]


def test_event_that_opens_in_the_schedule_is_closed_outside_it():
    gate, tuesday = AlertGate(Schedule.parse("mon"), 0), MONDAY + timedelta(days=1)
    assert select_ids(gate, 0, "a") == ["a open"]
    assert select_ids(gate, 1, "b", local_time=tuesday) == []
    assert select_ids(gate, 2, "a", "closed", local_time=tuesday) == ["a closed"]
    assert select_ids(gate, 3, "b", "closed", score=99) == []


def test_cooldown_withholds_all_but_much_stronger_or_requested_events():
    gate = AlertGate(ALWAYS, 60)
    assert select_ids(gate, 0, "a", score=2) == ["a open"]
    assert select_ids(gate, 1, "a", "closed", score=3) == ["a closed"]
    assert select_ids(gate, 2, "b", score=2) + select_ids(gate, 3, "b", "closed", score=5) == []
    assert select_ids(gate, 4, "c", score=2, cue="description") == ["c open"]
    assert select_ids(gate, 5, "d", score=2) == []
    assert select_ids(gate, 6, "d", "closed", score=6) == ["d open", "d closed"]
    assert select_ids(gate, 7, "e", score=12) == ["e open"]
    assert select_ids(gate, 66, "f") == []
    assert select_ids(gate, 67, "g") == ["g open"]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.floats(1, 20), st.booleans()), max_size=40),
    st.sampled_from([0, 5]),
)
def test_sent_alerts_are_paired(steps, cooldown_seconds):
    gate, open_ids, sent = AlertGate(Schedule.parse("mon"), cooldown_seconds), {}, []
    for now, (slot, score, is_scheduled) in enumerate(steps):
        state = "closed" if slot in open_ids else "open"
        alert_id = open_ids.pop(slot, None) or open_ids.setdefault(slot, f"id{now}")
        local_time = MONDAY + timedelta(days=not is_scheduled)
        selected = select_ids(gate, now, alert_id, state, score=score, local_time=local_time)
        assert selected or cooldown_seconds or state == "closed" or not is_scheduled
        sent += map(str.split, selected)
    for alert_id in {alert_id for alert_id, _ in sent}:
        expected = ["open"] if alert_id in open_ids.values() else ["open", "closed"]
        assert [state for other_id, state in sent if other_id == alert_id] == expected
