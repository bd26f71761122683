"""The accuracy of `fastad teach` on real footage, and the speed of `cade.score` on tracks."""

import time
from functools import cache

import numpy as np
import pytest

import cade
import fastad
from benchmarks.support.camera_inputs import CACHE_DIRECTORY, create_quiet_video
from cade.plugin import Plugin
from fastad.extension.recognition import TaughtBag
from tests.cade.support.backbones import write_labeled_clips
from tests.cade.support.track_bags import create_bag
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.long]

VERDICT_COUNT = 8


@cache
def split_site(name):
    """Return a model, the (incident, normal) clips to teach, and those to test on."""
    directory = DATA_DIRECTORY / name
    incident_names = {row.split(",")[0] for row in (directory / "labels.csv").read_text().split()}
    train, test = (sorted((directory / part).iterdir()) for part in ("train", "test"))
    incidents = [path for path in test if path.name in incident_names]
    if not (normal := [path for path in test if path not in incidents]):
        train, normal = train[::2], train[1::2]
    taught = incidents[:: len(incidents) // VERDICT_COUNT][:VERDICT_COUNT]
    others = [path for path in incidents if path not in taught]
    return fastad.fit(train), (taught, train), (others, normal)


def teach_site(name, directory, from_run=None):
    """Mark the top event of each taught incident and of the top normal clips, as in a report."""
    model, (incidents, normal), _ = split_site(name)
    rows = {"incident": [], "normal": []}
    for result in fastad.detect_all(incidents + normal, model, resume=directory / "index"):
        label = "incident" if result.path in map(str, incidents) else "normal"
        events = [e for e in result.events + result.near_misses if e.cue != "camera"]
        score, start, end = max(((e.score, e.start, e.end) for e in events), default=(0, 0, 1))
        rows[label].append((score, f"{result.path},{start},{end},{label}"))
    lines = [line for group in rows.values() for _, line in sorted(group)[-VERDICT_COUNT:]]
    (verdicts := directory / "verdicts.csv").write_text(
        "\n".join(["video,start,end,verdict", *lines])
    )
    fastad.teach(directory / "index", directory / "run", verdicts=verdicts, from_run=from_run)
    return directory / "run"


def measure_site(name, run, record_metric, title):
    """Return the fractions of held-out incident and normal clips that have a taught event."""
    model, _, groups = split_site(name)
    fractions, texts = [], []
    for paths in groups:
        cues = [
            [{event.cue for event in result.events} - {"camera"} for result in results]
            for results in (fastad.detect_all(paths, model, ranker=r) for r in (None, run))
        ]
        plain_count, count = (sum(map(bool, group)) for group in cues)
        learned_count = sum("learned" in clip_cues for clip_cues in cues[1])
        fractions.append(learned_count / len(paths))
        texts.append(f"{plain_count} -> {count} ({learned_count} learned) of {len(paths)}")
    record_metric(title, "incident clips {}, normal clips {}".format(*texts))
    return fractions


@pytest.mark.parametrize("name", ["urfd", "home-falls/subject2"])
def test_eight_falls_find_the_others(name, record_metric, tmp_path):
    found, fired = measure_site(name, teach_site(name, tmp_path), record_metric, f"teach, {name}")
    assert found >= 0.7
    assert fired <= 0.2


def test_second_site_keeps_the_first_and_untaught_events(record_metric, tmp_path):
    run = teach_site("fights", tmp_path / "fights", teach_site("urfd", tmp_path / "falls"))
    for name, min_found in ("urfd", 0.7), ("fights", 0.15):
        found, fired = measure_site(name, run, record_metric, f"teach --from, {name}")
        assert found >= min_found
        assert fired <= 0.2
    directory = DATA_DIRECTORY / "ucsd" / "ped2"
    model = fastad.fit(directory / "train")
    plain, ranked = (
        {e.id: e for r in fastad.detect_all(directory / "test", model, ranker=r) for e in r.events}
        for r in (None, run)
    )
    kept = [key for key, e in plain.items() if key in ranked and ranked[key].score == e.score]
    learned_count = sum(event.cue == "learned" for event in ranked.values())
    record_metric(
        "teach --from, Ped2's untaught events",
        f"{len(kept)} of {len(plain)} unchanged, {learned_count} of {len(ranked)} learned",
    )
    assert len(kept) == len(plain)


def test_events_like_the_normal_verdicts_are_demoted(record_metric, tmp_path):
    """Ped2's first three test clips have bicycles, as most others do. The fourth has a van."""
    parent, directory = teach_site("urfd", tmp_path / "falls"), DATA_DIRECTORY / "ucsd" / "ped2"
    model, paths = fastad.fit(directory / "train"), sorted((directory / "test").iterdir())
    inputs = paths[:3] + sorted((directory / "train").iterdir())
    results = list(fastad.detect_all(inputs, model, resume=tmp_path / "index"))[:3]
    rows = [f"{r.path},{e.start},{e.end},normal" for r in results for e in r.events]
    (verdicts := tmp_path / "v.csv").write_text("\n".join(["video,start,end,verdict", *rows]))
    fastad.teach(tmp_path / "index", tmp_path / "run", verdicts=verdicts, from_run=parent)
    plain, ranked = (
        list(fastad.detect_all(paths[3:], model, ranker=run)) for run in (None, tmp_path / "run")
    )
    plain_count, count = (sum((r.scores > r.threshold).sum() for r in rs) for rs in (plain, ranked))
    record_metric("teach, Ped2's frames above the threshold", f"{plain_count} -> {count}")
    assert count < 0.8 * plain_count
    assert ranked[0].scores.max() == plain[0].scores.max()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run on tracks and one on whole frames, whose weights do not affect their speed."""
    directory, plugin = tmp_path_factory.mktemp("runs"), Plugin()
    encoder, bags = plugin.load_encoder(None, "cpu"), []
    for seed, kind in enumerate(["incident", "ordinary"] * 3):
        samples = create_bag(seed, 0, kind == "incident").samples
        embeddings = np.resize(samples.embeddings, (len(samples.times), encoder.dimension))
        bags.append(TaughtBag(samples._replace(embeddings=embeddings), kind, None))
    plugin.train_ranker(bags, encoder, "site", directory / "tracks", None)
    write_labeled_clips(directory / "clips", 2)
    cade.extract_features(directory / "clips", directory / "features", device="cpu")
    cade.run(directory / "features", directory / "frames", cade.Settings(holdout=0))
    return directory / "tracks", directory / "frames"


@pytest.mark.parametrize("resolution", ["360p", "1080p"])
def test_scoring_tracks_is_faster_than_whole_frames(runs, check_speed_ratio, resolution):
    """The tracks' time includes fitting the detector. Neither includes loading its network.

    The speed on whole frames does not depend on their content, so it is measured on 6 s.
    """
    video = create_quiet_video(stem := f"{resolution}_h264_quiet", active_percent=10)
    track_scorer, frame_scorer = (cade.Scorer(run, device="cpu", precision="fp32") for run in runs)
    frame_count = track_scorer.score(video).frame_count

    def score_whole_frames():
        start_time = time.perf_counter()
        result = frame_scorer.score(CACHE_DIRECTORY / "clips" / f"{stem}_42.mp4")
        return (time.perf_counter() - start_time) * frame_count / result.frame_count

    name = f"cade.score, {resolution}, tracks / whole frames"
    check_speed_ratio(name, lambda: track_scorer.score(video), score_whole_frames, rounds=3)
