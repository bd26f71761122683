"""Fitting of an `ObjectModel`, and its calibration by cross-validation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.base import TrainingData
from fastad.methods.cues import presence
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.cues.calibration import Calibration
from fastad.methods.cues.motion import MotionObservation
from fastad.methods.folds import FOLD_COUNT, FoldClip, group_by_clip
from fastad.methods.objects.cues import OBJECT_CUES, compute_group_peaks, measure_cues
from fastad.methods.objects.foreground import ForegroundModel
from fastad.methods.objects.model import ObjectModel, list_feature_fields
from fastad.methods.objects.perspective import GroundSample, Perspective
from fastad.methods.objects.stationary import patches
from fastad.methods.objects.stationary.frames import split_frames
from fastad.methods.objects.stationary.statistics import StationaryStatistics
from fastad.methods.objects.tracks import Tracker, TrackPoints
from fastad_ext import CELL_SIZE


class TrackedClip(NamedTuple):
    """The tracks of one training clip. `fold_index` and `is_aligned` have one value per point."""

    frame_count: int
    points: TrackPoints
    sample: GroundSample
    fold_index: np.ndarray
    is_aligned: np.ndarray
    stable_patches: np.ndarray


def track_objects(
    training_data: TrainingData,
    fold_clips: Sequence[FoldClip],
    observations: Sequence[MotionObservation],
    clear_masks: Sequence[np.ndarray],
    matches: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[ForegroundModel, Iterator[TrackedClip]]:
    """Fit the foreground model, and start tracking each clip on the executor.

    Args:
        training_data: The sample of one view.
        fold_clips: Its division into folds.
        observations: The motion of each of `fold_clips`.
        clear_masks: For each of `fold_clips`, the cells whose motion counts.
        matches: For each of `fold_clips`, the `background_index` and `view_state` of its
            `BackgroundMatch`.

    Returns:
        The model, and an iterator that waits for the tracks of each clip.
    """
    frame_interval, map_shape = training_data.frame_interval, observations[0].thumbnail.shape[1:]
    radius = get_cue_window(frame_interval).radius
    foreground_model = ForegroundModel.fit(
        [fold_clip.pyramids[radius:-radius] for fold_clip in fold_clips],
        [background_index for background_index, _ in matches],
    )
    fields = presence.list_feature_fields(map_shape) + list_feature_fields(map_shape)
    feature_dtype = np.dtype([*fields, ("background_index", "u1")], align=True)

    def track_clip(part_indexes: list[int]) -> TrackedClip:
        pyramids = training_data.clips[fold_clips[part_indexes[0]].clip_index]
        frame_count, start = len(pyramids) - 2 * radius, 0
        features, fold_indexes = np.zeros(frame_count, feature_dtype), np.zeros(frame_count, int)
        for i in part_indexes:
            observation = observations[i].apply_mask(clear_masks[i])
            part = slice(start, start := start + len(observation.flow))
            features["background_index"][part], features["view_state"][part] = matches[i]
            features["flow"][part] = observation.flow
            features["motion_mask"][part] = observation.motion_mask
            features["change_kind"][part] = observation.change_kind
            fold_indexes[part] = fold_clips[i].fold_index
        foreground_model.extract_features(pyramids, frame_interval, features)
        patches.extract_features(pyramids, features)
        features["time"] = times = np.arange(frame_count) * frame_interval
        window = FeatureWindow.from_features(features, frame_interval)
        points = Tracker().push(times, foreground_model.extract_blobs(window), frame_interval)
        return TrackedClip(
            frame_count,
            points,
            GroundSample.measure(points),
            fold_indexes[points.frame_index],
            features["view_state"][points.frame_index] == ViewState.KNOWN,
            patches.encode_patches(window),
        )

    return foreground_model, training_data.executor.map(track_clip, group_by_clip(fold_clips))


def fit_object_model(
    training_data: TrainingData,
    foreground_model: ForegroundModel,
    tracked_clips: Iterable[TrackedClip],
) -> ObjectModel:
    """Fit the statistics of the objects that `track_objects` found in `training_data`."""
    clips, frame_interval = list(tracked_clips), training_data.frame_interval
    height, width = foreground_model.backgrounds.shape[1:]
    map_shape = height // CELL_SIZE, width // CELL_SIZE

    def fit_perspective(excluded_fold: int | None) -> Perspective:
        sample = GroundSample.concatenate(
            [
                clip.sample.select(clip.is_aligned & (clip.fold_index != excluded_fold))
                for clip in clips
            ]
        )
        return Perspective.fit(sample, map_shape, frame_interval)

    fold_perspectives = list(map(fit_perspective, range(FOLD_COUNT)))
    peaks = np.hstack([_compute_held_out_peaks(clip, fold_perspectives) for clip in clips])
    calibration = Calibration.fit(
        OBJECT_CUES, peaks, peaks.any(axis=0), frame_interval, training_data.is_all_normal
    )
    perspective = fit_perspective(None)
    if not training_data.is_all_normal:
        perspective = perspective.intersect(fold_perspectives)
    stationary_statistics = StationaryStatistics.fit(
        (
            split_frames(
                clip.frame_count,
                clip.stable_patches,
                clip.stable_patches["frame_index"],
                clip.points,
            )
            for clip in clips
        ),
        patches.get_image_shape(map_shape),
        frame_interval,
        training_data.is_all_normal,
    )
    return ObjectModel(foreground_model, perspective, calibration, stationary_statistics)


def _compute_held_out_peaks(
    clip: TrackedClip, fold_perspectives: Sequence[Perspective]
) -> np.ndarray:
    """Return each cue's maximum in each frame of `clip`, shape (cue_count, frame_count)."""
    comparison = np.choose(
        clip.fold_index, [perspective.compare(clip.sample) for perspective in fold_perspectives]
    )
    values = measure_cues(clip.points, comparison * clip.is_aligned)
    return compute_group_peaks(values, clip.points.frame_index, clip.frame_count)
