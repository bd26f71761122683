"""Types of anomaly that UCSD lacks, injected into held-out real footage."""

from functools import cache
from typing import NamedTuple

import numpy as np

import fastad
from tests.support import injection
from tests.support.media import DATA_DIRECTORY, read_gray_frames

# Pedestrians fill a third of this crop's height.
CLOSE_UP_CROP = np.s_[:, 130:340, 400:680]


class IncidentScenario(NamedTuple):
    model: fastad.Model
    frames: np.ndarray
    peak_range: tuple[float, float]  # seconds; the expected range of the event's peak
    box: tuple[int, int, int, int] | None = None  # must cover most of the event's box


@cache
def load_campus_split():
    """Return 63 s of training clips, and 12 s of test frames with only pedestrians on the road."""
    frames = read_gray_frames(DATA_DIRECTORY / "cctv" / "campus_walkers.avi")
    return [frames[:300], frames[420:]], frames[300:420]


@cache
def fit_campus_model():
    return fastad.fit(load_campus_split()[0], fps=10)


@cache
def fit_empty_grass_model(frame_stride=1):
    first, second = load_campus_split()[0]
    return fastad.fit([first[::frame_stride], second[:80:frame_stride]], fps=10 / frame_stride)


def create_runner_scenario(height=50):
    """Inject an object on the road, at three times the pedestrians' speed."""
    frames, _ = injection.inject_object(
        load_campus_split()[1], 50, 70, (250, 220), (12, 0), (height * 2 // 5, height)
    )
    return IncidentScenario(fit_campus_model(), frames, (5, 7.2), (230, 190, 320, 130))


def create_trespasser_scenario(height=55):
    """Inject an object at walking speed on the grass, which is empty in training."""
    object_size, velocity = (height * 2 // 5, height), (height / 15, 0)
    frames, _ = injection.inject_object(
        load_campus_split()[1][:70], 10, 60, (100, 470), velocity, object_size
    )
    return IncidentScenario(fit_empty_grass_model(), frames, (1, 6.2), (80, 450, 300, 110))


def create_crowd_dispersal_scenario():
    frames = np.concatenate([load_campus_split()[1][:40], load_campus_split()[1][40::3]])
    return IncidentScenario(fit_campus_model(), frames, (4, 6.7))


def create_fall_scenario():
    training, frames = load_campus_split()
    model = fastad.fit([clip[CLOSE_UP_CROP] for clip in training], fps=10)
    sprite = injection.extract_pedestrian_sprite(np.concatenate(training))
    frames = injection.inject_fall(frames[CLOSE_UP_CROP][:50], sprite, 25, (120, 150))
    return IncidentScenario(model, frames, (2.5, 3.6), (90, 20, 170, 160))


def create_wrong_way_scenario():
    frames = read_gray_frames(DATA_DIRECTORY / "cctv" / "motorway_720p.mp4")[::2, ::2, ::2]
    model = fastad.fit(frames[:220], fps=12.5)
    return IncidentScenario(model, frames[:219:-1], (0, 5.5))


def create_abandoned_bag_scenario():
    frames, _ = injection.inject_object(
        load_campus_split()[1], 30, 120, (330, 250), (0, 0), (50, 50)
    )
    return IncidentScenario(fit_campus_model(), frames, (6, 11), (300, 220, 110, 110))


def create_fire_scenario():
    """Inject a patch of random noise on the road, which has no optical flow match."""
    frames, rng = load_campus_split()[1].copy(), np.random.default_rng(0)
    noise = 255 * rng.integers(0, 2, (30, 12, 12), np.uint8)
    frames[50:80, 170:314, 450:594] = noise.repeat(12, axis=1).repeat(12, axis=2)
    return IncidentScenario(fit_campus_model(), frames, (5, 8), (420, 140, 204, 204))


def create_low_fps_intruder_scenario():
    frames, _ = injection.inject_object(
        load_campus_split()[1][::10], 3, 9, (20, 460), (75, 0), (50, 110)
    )
    return IncidentScenario(
        fit_empty_grass_model(frame_stride=10), frames, (3, 9), (0, 430, 480, 146)
    )


SCENARIO_FACTORIES = {
    "runner": cache(create_runner_scenario),
    "crowd scatters": cache(create_crowd_dispersal_scenario),
    "fall": cache(create_fall_scenario),
    "wrong way": cache(create_wrong_way_scenario),
    "trespasser": cache(create_trespasser_scenario),
    "bag left": cache(create_abandoned_bag_scenario),
    "flames": cache(create_fire_scenario),
    "intruder at 1 fps": cache(create_low_fps_intruder_scenario),
}


def find_matching_event(scenario, model=None):
    """Return the highest-scoring event that matches the scenario's time and box, or None."""
    model = model or scenario.model
    matching_events = [
        event
        for event in fastad.detect(scenario.frames, model).events
        if scenario.peak_range[0] <= event.peak <= scenario.peak_range[1]
        and (not scenario.box or injection.compute_box_coverage(scenario.box, event.box) > 0.5)
    ]
    return max(matching_events, key=lambda event: event.score, default=None)
