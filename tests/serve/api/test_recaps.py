"""Tests of the recap of a day."""

import shutil
import threading
from datetime import timedelta

import pytest

from fastad.serve.api import recap_events
from fastad.serve.api.routers import recaps
from tests.serve.api.helpers import get_json, measure_video_seconds
from tests.support.inbox_indexes import CLIP_SECONDS, add_event, create_client, get_yesterday_noon
from tests.support.servers import wait_until


def wait_for_recap(client, **parameters):
    def get_finished_recap():
        recap = get_json(client, "recap", **parameters)
        return recap if recap["state"] != "encoding" else None

    return wait_until(get_finished_recap)


def count_clips(client, recap):
    return round(measure_video_seconds(client.get(recap["video_url"])) / CLIP_SECONDS)


def test_recap_follows_verdicts_and_reports_what_it_omits(client, directory):
    (directory / "clips/event-0.mp4").unlink()
    recap = wait_for_recap(client, camera="gate")
    assert (recap["event_count"], count_clips(client, recap)) == (3, 2)
    assert [note.split(":")[:2] for note in recap["notes"]] == [
        ["gate", " not scanned"],
        ["omitted", " event-0"],
    ]
    assert get_json(create_client(directory), "recap", camera="gate") == recap  # it is cached
    client.put("/api/events/event-4/verdict", json={"label": "incident"})
    client.put("/api/events/event-2/verdict", json={"label": "normal"})
    assert count_clips(client, wait_for_recap(client, camera="gate")) == 1


@pytest.mark.slow
def test_long_day_keeps_incidents_then_the_strongest(client, directory, monkeypatch):
    monkeypatch.setattr(recap_events, "MAX_RECAP_SECONDS", 10)
    client.put("/api/events/event-0/verdict", json={"label": "incident"})
    for number in (1, 3, 4, 5):
        (directory / f"clips/event-{number}.mp4").unlink()
    recap = wait_for_recap(client)
    assert count_clips(client, recap) == 2
    assert recap["notes"][-1].startswith("only 2 of 6 events")


@pytest.mark.slow
def test_waiting_client_gets_a_recap_although_events_arrive(client, directory, monkeypatch):
    resume_event, write_video = threading.Event(), recaps.write_video
    monkeypatch.setattr(
        recaps, "write_video", lambda *arguments: resume_event.wait(40) and write_video(*arguments)
    )
    assert get_json(client, "recap", camera="yard")["state"] == "encoding"
    add_event(directory, "event-9", "yard", get_yesterday_noon() + timedelta(hours=1))
    resume_event.set()
    assert count_clips(client, wait_for_recap(client, camera="yard")) == 3
    assert count_clips(client, wait_for_recap(client, camera="yard")) == 4


def test_recap_shows_overlapping_clips_once(tmp_path):
    for number in range(2):
        start = get_yesterday_noon() + timedelta(seconds=number)
        add_event(tmp_path, f"event-{number}", start=start)
    video_url = wait_for_recap(client := create_client(tmp_path))["video_url"]
    assert measure_video_seconds(client.get(video_url)) == pytest.approx(CLIP_SECONDS + 1, abs=0.1)


def test_recap_without_footage_fails_with_the_cause(client, directory):
    shutil.rmtree(directory / "clips")
    recap = wait_for_recap(client)
    assert (recap["state"], recap["video_url"]) == ("failed", None)
    assert "has been deleted" in recap["notes"][-1]


@pytest.mark.slow
def test_empty_day_of_an_archive_leads_to_one_with_events(archive):
    recap = get_json(client := create_client(archive), "recap")
    assert (recap["state"], recap["previous_date"]) == ("empty", "2026-03-14")
    assert "nothing was scanned" in recap["notes"][0]
    assert get_json(client, "recap", date="2026-03-13")["next_date"] == "2026-03-14"  # not in UTC
    video_url = wait_for_recap(client, date="2026-03-14")["video_url"]
    assert measure_video_seconds(client.get(video_url)) == pytest.approx(10, abs=1)
