"""Fitting of a view: the order of its stages, and its calibration by cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastad.core.config import FitConfig
from fastad.core.score_rows import ViewState
from fastad.methods.base import TrainingData
from fastad.methods.cues import builtin, presence
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.cues.background import BackgroundModel, detect_black
from fastad.methods.cues.calibration import Calibration
from fastad.methods.cues.cue import Cue
from fastad.methods.cues.features import (
    build_feature_dtype,
    compute_cue_maps,
    extract_cue_features,
    mask_weather,
)
from fastad.methods.cues.hours import HourlyOccupancy
from fastad.methods.cues.lighting import LightingModel, compute_layouts
from fastad.methods.cues.motion import MotionObservation, estimate_motion
from fastad.methods.cues.normality import NormalityModel
from fastad.methods.cues.normality_training import (
    ObservedClip,
    fit_normality_models,
    start_tile_fits,
)
from fastad.methods.cues.view import SceneStatistics, ViewModel
from fastad.methods.folds import FoldClip, group_by_clip, split_folds
from fastad.methods.objects.training import fit_object_model, track_objects
from fastad.preprocessing.roi import get_pyramid_level
from fastad.utils.progress import ProgressCallback
from fastad_ext.grid import find_peaks

# With shorter blocks, a slow anomaly would span several folds and be learned as normal.
_MIN_BLOCK_SECONDS = 10.0
# Weather is normal for a camera whose sample has this much of it. A person's shadow is briefer.
_MIN_WEATHER_SECONDS, _MIN_WEATHER_FRACTION = 8.0, 0.6
_BLOCK_LENGTH = 128  # frames that calibration scores at once


class _ClipActivity(NamedTuple):
    """Per-frame arrays of shape (frame_count,), and masks of (frame_count, rows, cols)."""

    background_index: np.ndarray
    view_state: np.ndarray
    is_known: np.ndarray
    is_occupied: np.ndarray
    has_weather: np.ndarray
    clear_masks: list[np.ndarray]  # see `presence.compute_clear_mask`; by `has_weather` of the view
    foreground_mask: np.ndarray


def train_view(
    training_data: TrainingData, config: FitConfig, progress: ProgressCallback
) -> ViewModel:
    """Fit one view with all of `builtin.CUES`. The arguments are as in `Method.train`."""
    frame_interval, executor = training_data.frame_interval, training_data.executor
    radius = get_cue_window(frame_interval).radius
    fold_clips = split_folds(training_data, radius, _MIN_BLOCK_SECONDS)
    progress("training", 0)
    background_model = BackgroundModel.fit(
        [get_pyramid_level(fold_clip.pyramids[radius:-radius], 1) for fold_clip in fold_clips],
        is_trusted=training_data.is_all_normal,
    )

    def observe_clip(fold_clip: FoldClip) -> tuple[MotionObservation, _ClipActivity]:
        source_intervals = np.full(len(fold_clip.pyramids) - 2 * radius, frame_interval)
        observation = estimate_motion(fold_clip.pyramids, frame_interval, source_intervals)
        return observation, _measure_activity(observation, background_model, frame_interval)

    observations, activities = zip(*executor.map(observe_clip, fold_clips), strict=True)
    progress("training", 0.3)
    weather_seconds = frame_interval * sum(activity.has_weather.sum() for activity in activities)
    statistics = SceneStatistics(
        _estimate_occupancy(training_data, fold_clips, activities),
        bool(weather_seconds >= _MIN_WEATHER_SECONDS),
    )
    # Motion from weather would make every cell appear used, and so hide an intruder at any other
    # time.
    masks = [activity.clear_masks[statistics.has_weather] for activity in activities]
    matches = [(activity.background_index, activity.view_state) for activity in activities]
    # The executor starts tasks in this order, so a task may wait for an earlier one. The object
    # statistics hold the GIL, so they run beside the sparse combinations, which release it.
    foreground_model, tracked_clips = track_objects(
        training_data, fold_clips, observations, masks, matches
    )
    tile_fits = start_tile_fits(training_data, fold_clips, config)
    object_fit = executor.submit(fit_object_model, training_data, foreground_model, tracked_clips)
    lighting_fit = executor.submit(
        _fit_lighting, training_data, fold_clips, observations, activities
    )
    foreground_masks = [activity.foreground_mask for activity in activities]
    clips = list(map(ObservedClip, fold_clips, observations, masks, foreground_masks, strict=True))
    normality_model, fold_models, residuals = fit_normality_models(
        training_data, clips, tile_fits, background_model
    )
    progress("training", 0.8)
    known_flags = [activity.is_known for activity in activities]
    return ViewModel(
        normality_model,
        _calibrate(training_data, clips, residuals, known_flags, fold_models),
        statistics,
        object_model=object_fit.result(),
        rejects_nuisances=True,
        lighting_model=lighting_fit.result(),
        hourly_occupancy=_measure_hourly_occupancy(training_data, fold_clips, activities),
    )


def _measure_activity(
    observation: MotionObservation, background_model: BackgroundModel, frame_interval: float
) -> _ClipActivity:
    match = background_model.match_frames(observation.thumbnail)
    window = get_cue_window(frame_interval)
    frame_count, *map_shape = observation.motion_weight.shape
    fields = presence.list_feature_fields(tuple(map_shape))
    features, frames = np.zeros(frame_count, np.dtype(fields, align=True)), slice(0, frame_count)
    features["flow"], features["motion_mask"] = observation.flow, observation.motion_mask
    features["background_difference"] = match.background_difference
    features["view_state"], features["change_kind"] = match.view_state, observation.change_kind
    presence.extract_features(features)
    presence_map = presence.compute_presence(features, frames, frame_interval, window)
    weather_fractions = [
        presence.compute_weather_fraction(
            features, frames, frame_interval, window, is_expected=is_expected
        )
        for is_expected in (False, True)
    ]
    return _ClipActivity(
        match.background_index,
        match.view_state,
        (match.view_state == ViewState.KNOWN)
        & ~detect_black(observation.thumbnail, features["motion_mask"]),
        presence.detect_occupied(presence_map),
        weather_fractions[True] > _MIN_WEATHER_FRACTION,
        [
            presence.compute_clear_mask(features, presence_map, fraction > 0)
            for fraction in weather_fractions
        ],
        match.foreground_mask,
    )


def _estimate_occupancy(
    training_data: TrainingData, fold_clips: list[FoldClip], activities: list[_ClipActivity]
) -> float:
    """Return the weighted fraction of occupied frames, less its standard error.

    Classifying a quiet view as busy loses events, which is the worse error.
    """
    weights = np.array(
        [training_data.clip_weights[fold_clip.clip_index] for fold_clip in fold_clips]
    )
    occupied = weights * [activity.is_occupied.sum() for activity in activities]
    known = weights * [activity.is_known.sum() for activity in activities]
    if not known.sum():
        return 0.0
    occupancy = occupied.sum() / known.sum()
    # The sample is stratified in time, for which successive differences estimate the variance.
    variance = (np.diff(occupied - occupancy * known) ** 2).sum() / 2 / known.sum() ** 2
    standard_error = np.sqrt(variance * max(0, 1 - training_data.sampled_fraction))
    return round(max(0.0, float(occupancy - standard_error)), 4)


def _fit_lighting(
    training_data: TrainingData,
    fold_clips: list[FoldClip],
    observations: Sequence[MotionObservation],
    activities: list[_ClipActivity],
) -> LightingModel:
    layouts = np.concatenate([compute_layouts(item.thumbnail) for item in observations])
    is_known = np.concatenate([activity.is_known for activity in activities])
    is_used = is_known | (not is_known.any())
    weights = np.repeat(
        [training_data.clip_weights[fold_clip.clip_index] for fold_clip in fold_clips],
        [len(activity.is_known) for activity in activities],
    )
    is_occupied = np.concatenate([activity.is_occupied for activity in activities])
    return LightingModel.fit(
        layouts[is_used], is_occupied[is_used], weights[is_used], training_data.frame_interval
    )


def _measure_hourly_occupancy(
    training_data: TrainingData, fold_clips: list[FoldClip], activities: list[_ClipActivity]
) -> HourlyOccupancy:
    """Return the Horvitz-Thompson estimate, with a safety factor of up to 2 for a sparse sample.

    Only the occupied time is weighted. Most sequences are drawn where there is activity, and their
    weights measure how common it is there, so a few of them suffice.
    """
    hourly, interval = HourlyOccupancy(), training_data.frame_interval
    safety_factor = 2 - min(1, training_data.sampled_fraction)
    for fold_clip, activity in zip(fold_clips, activities, strict=True):
        if (hour := training_data.clip_hours[fold_clip.clip_index]) is not None:
            weight = safety_factor * training_data.clip_weights[fold_clip.clip_index]
            hourly = hourly.with_observation(
                hour,
                weight * interval * activity.is_occupied.sum(),
                interval * activity.is_known.sum(),
            )
    return hourly


def _calibrate(
    training_data: TrainingData,
    clips: Sequence[ObservedClip],
    residuals: Sequence[np.ndarray],
    known_flags: Sequence[np.ndarray],
    fold_models: list[NormalityModel],
) -> Calibration[Cue]:
    """Score each of `clips` with the model that was fitted without its fold, and fit the tails."""
    cues, frame_interval = builtin.CUES, training_data.frame_interval
    feature_dtype = build_feature_dtype(cues, fold_models[0])

    def compute_peaks(part_indexes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        clear_mask = np.concatenate([clips[i].clear_mask for i in part_indexes])
        is_known = np.concatenate([known_flags[i] for i in part_indexes])
        features, offset, blocks = np.zeros(len(clear_mask), feature_dtype), 0, []
        for i in part_indexes:
            observation, model = clips[i].observation, fold_models[clips[i].fold_clip.fold_index]
            for frames in _list_scored_blocks(observation, cues):
                blocks.append(block := slice(offset + frames.start, offset + frames.stop))
                part = MotionObservation(*(field[frames] for field in observation))
                extract_cue_features(cues, model, part, residuals[i][frames], features[block])
            offset += len(residuals[i])
        peaks = np.zeros((len(cues), len(features)), np.float32)
        is_active = np.zeros(len(features), bool)
        for block in blocks:
            maps = compute_cue_maps(cues, FeatureWindow(features, is_known, block, frame_interval))
            mask_weather(cues, maps, clear_mask[block])
            peaks[:, block] = maps.max(axis=(2, 3))
            is_active[block] = (features["motion_mask"][block] & clear_mask[block]).any(axis=(1, 2))
        return peaks * is_known, is_active & is_known

    groups = group_by_clip([clip.fold_clip for clip in clips])
    peaks, active_flags = zip(*training_data.executor.map(compute_peaks, groups), strict=True)
    return Calibration.fit(
        cues,
        np.concatenate(peaks, axis=1),
        np.concatenate(active_flags),
        frame_interval,
        training_data.is_all_normal,
    )


def _list_scored_blocks(observation: MotionObservation, cues: Sequence[Cue]) -> list[slice]:
    """Return ranges of up to `_BLOCK_LENGTH` frames, outside which all `cues` are 0."""
    is_scored = find_peaks(observation.motion_weight) > 0
    is_scored |= not all(cue.requires_motion for cue in cues)
    blocks, indexes = [], np.flatnonzero(is_scored)
    while len(indexes):
        count = indexes.searchsorted(indexes[0] + _BLOCK_LENGTH)
        blocks.append(slice(int(indexes[0]), int(indexes[count - 1]) + 1))
        indexes = indexes[count:]
    return blocks
