"""One `fit` on the footage of several cameras."""

import numpy as np
import pytest

import fastad
from tests.support.media import write_video
from tests.support.synthetic_scene import PedestrianCrossing, render_scene

PATH_TOP_ROWS = {"north": 10, "south": 80}  # the row of each camera's path


def render_camera(name, seconds, *extra_crossings):
    normal_crossings = [
        PedestrianCrossing(start, PATH_TOP_ROWS[name]) for start in np.arange(0, seconds, 6.5)
    ]
    frames = render_scene(seconds, [*normal_crossings, *extra_crossings], seed=PATH_TOP_ROWS[name])
    return frames if name == "north" else frames.repeat(2, axis=1).repeat(2, axis=2)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cameras")
    return {
        name: write_video(directory / f"{name}.mp4", render_camera(name, 40))
        for name in PATH_TOP_ROWS
    }


@pytest.fixture(scope="module")
def combined_model(paths, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "both.model"
    fastad.fit(paths.values()).save(path)
    return fastad.load(path)


def test_notice_names_the_views(combined_model, paths):
    assert combined_model.caveats[0] == (
        "the inputs show 2 views, so each is fitted separately: "
        f"view 1 is {paths['north']}; view 2 is {paths['south']}"
    )


@pytest.mark.parametrize(("name", "other"), [("north", "south"), ("south", "north")])
def test_multi_view_model_matches_single_view_model(combined_model, paths, name, other):
    frames = render_camera(name, 12, PedestrianCrossing(4, PATH_TOP_ROWS[other]))
    result = fastad.detect(frames, combined_model)
    assert result.events == fastad.detect(frames, fastad.fit(paths[name])).events
    assert [event.cue for event in result.events] == ["place"]
    assert not any("trained on" in notice for notice in result.notices)


def test_verdict_changes_only_its_view(combined_model, tmp_path):
    crossing = PedestrianCrossing(4, top_row=45)
    write_video(tmp_path / "a.mp4", render_camera("south", 12, crossing))
    (tmp_path / "verdicts.csv").write_text("video,start,end,verdict\na.mp4,4,9.5,normal\n")
    model = fastad.correct(combined_model, tmp_path / "verdicts.csv").model
    event_counts = [
        len(fastad.detect(render_camera(name, 12, crossing), model).events)
        for name in PATH_TOP_ROWS
    ]
    assert event_counts == [1, 0]


def test_short_view_is_merged_into_first_view(paths, tmp_path):
    short_path = write_video(tmp_path / "short.mp4", render_scene(0.8, seed=5))
    assert fastad.fit([paths["north"], short_path]).training_frame_count == 408


def test_paper_method_warns_about_mixed_views(paths):
    assert "which the paper method mixes" in fastad.fit(paths.values(), method="paper").caveats[0]
