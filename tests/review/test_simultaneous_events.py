"""Two objects at once: their events, alerts, clips, verdicts and model update."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import fastad
from fastad.errors import LabelError
from fastad.labels.verdicts import read_verdicts
from fastad.scoring.object_scorer import ObjectScorer
from tests.support.injection import inject_object
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.media import write_video
from tests.support.object_rows import ScriptedObject, create_object_frames

VERDICT_CELLS = "#events li .verdict"


@pytest.fixture(scope="module")
def empty_frames(normal_frames):
    background = np.median(normal_frames[::10], axis=0)
    noise = np.random.default_rng(0).normal(0, 2, (300, *background.shape))
    return (background + noise).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def empty_model(empty_frames):
    return fastad.fit(empty_frames, fps=10)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory, empty_frames):
    frames, _ = inject_object(empty_frames[:120], 30, 90, (20, 170), (4, 0), (24, 48))
    frames, _ = inject_object(frames, 30, 90, (280, 15), (-4, 0), (24, 48))
    write_video(path := tmp_path_factory.mktemp("simultaneous") / "two.mp4", frames)
    return path


@pytest.fixture(scope="module")
def result(video_path, empty_model):
    return fastad.detect(video_path, empty_model)


def is_upper(event):
    return event.box[1] < 100


def test_each_object_has_an_event_with_its_own_id_trajectory_and_clip(result, tmp_path):
    assert sorted(map(is_upper, result.events)) == [False, True]
    assert len({event.id for event in result.events}) == 2
    for event in fastad.Result.from_json(result.to_json()).events:
        assert (event.start, event.end) == pytest.approx((3, 9), abs=1.2)
        assert ((result.get_trajectory(event)[:, 3] < 100) == is_upper(event)).all()
    assert len(set(fastad.cut_clips(result, tmp_path, jobs=1))) == 2


def test_each_object_has_its_own_alerts_snapshot_and_clip(
    result, video_path, empty_model, tmp_path
):
    alerts, _ = collect_alerts_and_notices(video_path, empty_model, clips=tmp_path)
    assert [alert.state for alert in alerts] == ["open", "open", "closed", "closed"]
    assert {alert.id for alert in alerts[:2]} == {alert.id for alert in alerts[2:]}
    assert set(get_closed_events(alerts)) == set(result.events)
    paths = {Path(path) for alert in alerts for path in (alert.snapshot, alert.clip)}
    assert len(paths) == 4
    assert set(tmp_path.iterdir()) == paths


def test_opposite_verdicts_survive_export_and_suppress_one_object(
    browser, result, video_path, empty_model, tmp_path
):
    fastad.report(result, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        page.press_keys("n")
        assert page.get_texts(VERDICT_CELLS) == ["normal", ""]
        page.press_keys("i")
        page.reload()
        assert page.get_texts(VERDICT_CELLS) == ["normal", "incident"]
        page.export_verdicts(csv_path := tmp_path / "verdicts.csv")
        selected_ids = set()
        for _ in range(2):
            page.click(".timeline canvas")
            selected_ids.add(page.get_text("#event-id"))
        assert selected_ids == {event.id for event in result.events}
    normal_event, incident = sorted(result.events, key=lambda event: -event.score)
    for verdict in read_verdicts(csv_path):
        assert verdict.applies_to_event(normal_event) == verdict.is_normal
        assert verdict.applies_to_event(incident) != verdict.is_normal
    fastad.report(result, tmp_path / "r.html", verdicts=csv_path, jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        assert page.get_texts(VERDICT_CELLS) == ["normal", "incident"]

    correction = fastad.correct(empty_model, csv_path, jobs=1)
    assert (correction.silent, correction.firing) == (1, 1)
    (event,) = fastad.detect(video_path, correction.model).events
    assert is_upper(event) == is_upper(incident)
    assert (event.start, event.end) == pytest.approx((incident.start, incident.end), abs=0.2)


@pytest.mark.parametrize("region", ["1 2 3", "1 2 3 4 nan", "1 2 3 4 -5", "1 2 3 4 5 /"])
def test_invalid_region_is_rejected(region, tmp_path):
    (path := tmp_path / "v.csv").write_text(
        f"video,start,end,verdict,region\na.mp4,1,2,normal,{region}"
    )
    with pytest.raises(LabelError, match="line 2: region must be"):
        read_verdicts(path)


def test_backdated_alert_has_its_start_in_the_clip_and_its_owner_in_the_report(
    browser, empty_frames, empty_model, monkeypatch, tmp_path
):
    owner = ScriptedObject(50, 100, (0, 100, 20, 45), (5, 0), object_id=1, score=1)
    bag = ScriptedObject(220, 250, (150, 130, 15, 15), (0, 0), 2, 6, "stillness", 1, dated_frame=80)
    frames = create_object_frames([owner, bag], len(empty_frames))
    monkeypatch.setattr(ObjectScorer, "earliest_pending_start", 8.0)
    monkeypatch.setattr(
        ObjectScorer, "push", lambda _, block: frames[block.first_frame :][: len(block)]
    )
    write_video(path := tmp_path / "left.mp4", empty_frames)
    alerts, _ = collect_alerts_and_notices(path, empty_model, clips=tmp_path / "clips")
    (event,) = get_closed_events(alerts)
    assert (event.start, event.end) == (8, 25)
    assert alerts[0].clip_start <= 5
    assert event.objects[-1] == event.owner.id
    assert event.owner.id.endswith("-object-1")
    passed_time = event.time + timedelta(seconds=event.owner.passed_at - event.start)
    assert event.reason == f"left here, by the object that passed at {passed_time:%H:%M:%S}"
    fastad.report(alerts, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        assert page.find("#owner-legend").is_displayed()
        assert page.find("polyline").get_dom_attribute("points").startswith("10,145 20,145")
