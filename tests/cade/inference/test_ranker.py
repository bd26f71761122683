"""Taught runs in `fastad detect` and `cade.score`, with real training on the color encoder."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import cade
import fastad
from cade.cli import score
from cade.inference.exemplars import Exemplars
from cade.inference.ranker import RankerScorer, load_ranker
from cade.inference.teaching import train_ranker
from cade.plugin import Plugin
from fastad.extension.recognition import TaughtBag
from tests.cade.support.track_bags import ENCODER, INCIDENT_FRAMES, create_bag, write_track_dataset
from tests.support.media import REPOSITORY_ROOT, write_video
from tests.support.recognition import ColorEncoder, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import (
    FAST_SPEED,
    fit_walking_model,
    render_figures,
    write_site,
    write_verdicts,
)

CROSSINGS = {
    "gray": PedestrianCrossing(1),
    "red": PedestrianCrossing(8),
    "blue": PedestrianCrossing(16, speed=FAST_SPEED),
    "green": PedestrianCrossing(22, speed=FAST_SPEED),
}


@pytest.fixture(scope="module")
def encoder():
    plugin, encoder = Plugin(), ColorEncoder()
    plugin.load_encoder = lambda name, device: encoder
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_plugin(monkeypatch, plugin)
        yield encoder


@pytest.fixture(scope="module")
def taught_run(encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("taught")
    verdicts = write_verdicts(directory / "v.csv", write_site(directory))
    fastad.teach(directory / "yard.index", directory / "run", verdicts=verdicts)
    shutil.rmtree(directory / "yard")
    return directory / "run"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    frames = render_figures(27, **{color: [crossing] for color, crossing in CROSSINGS.items()})
    return write_video(tmp_path_factory.mktemp("new") / "new.mp4", frames, FPS)


def group_by_color(events):
    """Return each of `events` under the color of the crossing that has its peak."""
    return {
        color: event
        for event in events
        for color, crossing in CROSSINGS.items()
        if crossing.start <= event.peak <= crossing.end + 0.5
    }


def test_incident_fires_false_alarm_is_demoted_and_new_kind_keeps_its_score(taught_run, video):
    plain = group_by_color(fastad.detect(video, fit_walking_model()).events)
    result = fastad.detect(video, fit_walking_model(), ranker=taught_run)
    ranked = group_by_color(result.events)
    assert (list(plain), list(ranked)) == (["blue", "green"], ["red", "green"])
    assert ranked["red"].cue == "learned"
    assert (ranked["green"].score, ranked["green"].cue) == (plain["green"].score, "speed")
    assert group_by_color(result.near_misses)["blue"].cue == "demoted"


def test_only_what_looks_like_a_taught_incident_fires(tmp_path):
    def fires(exemplars, samples):
        scorer = RankerScorer(lambda samples: np.ones(len(samples.times)), exemplars)
        return scorer.score_samples(samples, None, 3.0).max() > 3.0

    taught, similar, other = (create_bag(n, n // 2, True).samples for n in range(3))
    exemplars = Exemplars.from_bags([TaughtBag(taught, "incident", None)], None)
    assert (fires(exemplars, similar), fires(exemplars, other)) == (True, False)
    # The incidents of a parent from `cade.train` are unknown.
    assert fires(Exemplars.from_bags([TaughtBag(taught, "incident", None)], tmp_path), other)


def test_default_ranker_does_not_import_pytorch(taught_run):
    code = (
        "import sys, cade.plugin, tests.support.recognition as colors; "
        "cade.plugin.Plugin().load_ranker(sys.argv[1]).create_scorer(colors.ColorEncoder()); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, taught_run], check=True, cwd=REPOSITORY_ROOT)


def test_score_command_has_only_the_runs_scores(taught_run, video, tmp_path):
    fit_walking_model().save(model_path := tmp_path / "walking.model")
    arguments = [taught_run, video, tmp_path / "missing.mp4", "--model", model_path, "--json"]
    output = CliRunner().invoke(score.command, list(map(str, arguments)))
    result, missing = map(fastad.Result.from_json, output.stdout.splitlines())
    assert (output.exit_code, missing.frame_count) == (1, 0)
    assert (result.scan.method, result.threshold) == ("cade:ridge", 5)
    (event,) = result.events
    detected = fastad.detect(video, fit_walking_model(), ranker=taught_run)
    expected = group_by_color(detected.events)["red"]
    assert event.score == pytest.approx(5 * expected.score / detected.threshold, abs=1e-3)
    assert (event.id, event.box, event.reason) == (expected.id, expected.box, expected.reason)


def test_saved_events_are_reranked_by_their_own_tracks(encoder, taught_run, video):
    saved = fastad.detect(video, fit_walking_model(), top=4)
    scorer = cade.Scorer(taught_run, model=fit_walking_model())
    events = group_by_color(scorer.score(fastad.Result.from_json(saved.to_json())).events)
    assert {color: event.reason for color, event in events.items()} == {
        color: event.reason for color, event in group_by_color(saved.events).items()
    }
    assert [color for color, event in events.items() if event.score > 5] == ["red"]
    encoder.image_count = 0
    scorer.score(fastad.detect(video, fit_walking_model(), top=1))
    assert 0 < encoder.image_count <= 3


@pytest.mark.slow
def test_score_fits_a_model_if_none_is_given(taught_run, video):
    assert list(group_by_color(cade.Scorer(taught_run).score(video).events)) == ["red"]


def test_run_of_any_method_scores_track_files_and_is_a_ranker(tmp_path, short_epochs):
    write_track_dataset(tmp_path / "data", site_indexes=[0])
    for method in "ridge", "ft":
        settings = cade.Settings(method=method, epochs=1)
        cade.run(tmp_path / "data", tmp_path / method, settings, device="cpu")
        scorer, bag = (
            load_ranker(tmp_path / method).create_scorer(ENCODER),
            create_bag([0, 1, 1, 0], 0, True),
        )
        result = cade.Scorer(tmp_path / method).score(tmp_path / "data/features/site0-1-1-0.npy")
        expected = scorer.score_samples(bag.samples, None, 5.0).max()
        assert result.scores.max() == pytest.approx(expected, rel=1e-3)
        if method == "ridge":
            assert INCIDENT_FRAMES[0] - 1 <= result.scores.argmax() < INCIDENT_FRAMES[1] + 20
    with pytest.raises(fastad.InputError, match="expects bags of tracks"):
        cade.Scorer(tmp_path / "ridge").score(np.ones((3, bag.samples.motion.shape[1] + 12)))


def test_cross_validation_does_not_see_the_held_out_fold(tmp_path):
    bags = [
        TaughtBag(create_bag(n, 0, n % 2).samples, ("normal", "incident")[n % 2], n // 2 % 4)
        for n in range(16)
    ]
    has_fired = train_ranker(bags, ENCODER, "a", tmp_path / "a", None)
    assert all(has_fired[1::2])
    assert sum(has_fired[::2]) <= 1  # the decision point allows a few false alarms
    same_fold = [bag._replace(fold=0 if bag.kind == "incident" else None) for bag in bags]
    assert not any(train_ranker(same_fold, ENCODER, "a", tmp_path / "b", None))


@pytest.mark.slow
def test_child_run_keeps_what_its_parent_learned(encoder, taught_run, video, tmp_path):
    verdicts = write_verdicts(
        tmp_path / "v.csv", [shutil.copy(video, tmp_path)], [CROSSINGS["green"]], []
    )
    fastad.index(tmp_path / "new.mp4", tmp_path / "index", fit_walking_model(), jobs=1)
    fastad.teach(tmp_path / "index", tmp_path / "child", from_run=taught_run, verdicts=verdicts)
    events = fastad.detect(video, fit_walking_model(), ranker=tmp_path / "child").events
    assert {color: event.cue for color, event in group_by_color(events).items()} == {
        "red": "learned",
        "green": "learned",
    }


@pytest.mark.usefixtures("_disable_plots")
def test_unusable_runs_are_named(taught_run, demo_dataset, tmp_path):
    cade.run(demo_dataset, tmp_path / "frames")
    with pytest.raises(cade.RunError, match="was trained on whole frames, and a ranker needs"):
        load_ranker(tmp_path / "frames")
    with pytest.raises(cade.RunError, match="takes no --model"):
        cade.Scorer(tmp_path / "frames", model=fit_walking_model())
    with pytest.raises(cade.RunError, match="is not a run"):
        load_ranker(tmp_path / "missing")
    with pytest.raises(cade.DataError, match="expects the backbone colors"):
        load_ranker(taught_run).create_scorer(ENCODER)
    shutil.copytree(taught_run, copy := tmp_path / "copy")
    (copy / "exemplars.safetensors").write_bytes(b"corrupt")
    with pytest.raises(cade.RunError, match="is corrupt"):
        load_ranker(copy)
    (copy / "metrics.json").write_text(json.dumps({"finished": False}))
    with pytest.raises(cade.RunError, match="is not finished"):
        load_ranker(copy)
