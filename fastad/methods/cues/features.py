"""Feature records and anomaly maps for any sequence of cues."""

from collections.abc import Sequence

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cue import Cue
from fastad.methods.cues.motion import MotionObservation
from fastad.methods.cues.normality import NormalityModel
from fastad_ext.grid import apply_mask
from fastad_ext.objects import attenuate_maps


def build_feature_dtype(
    cues: Sequence[Cue], normality_model: NormalityModel, other_fields: Sequence[tuple] = ()
) -> np.dtype:
    """Return a dtype with `other_fields` and the fields of `normality_model` and `cues`."""
    shapes = normality_model.map_shape, normality_model.shape_model.max_log_residual.shape
    cue_fields = [field for cue in cues for field in cue.list_feature_fields(*shapes)]
    return np.dtype([*normality_model.shared_fields, *cue_fields, *other_fields], align=True)


def extract_cue_features(
    cues: Sequence[Cue],
    normality_model: NormalityModel,
    observation: MotionObservation,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the shared fields of `out`, and those of `cues`; see `NormalityModel.measure_frames`."""
    measurements = normality_model.measure_frames(observation, residual, out)
    has_motion = out["has_motion"].any()
    for cue in cues:
        if has_motion or not cue.requires_motion:
            cue.extract_features(measurements, out)
        else:
            for name, *_ in cue.list_feature_fields(normality_model.map_shape, residual.shape[1:]):
                out[name] = 0


def compute_cue_maps(cues: Sequence[Cue], window: FeatureWindow) -> np.ndarray:
    """Return the maps of `window.frames`: float32, shape (len(cues), frame_count, rows, cols)."""
    maps = np.empty((len(cues), *window.features["motion_mask"][window.frames].shape), np.float32)
    for cue, out in zip(cues, maps, strict=True):
        cue.compute_map(window, out)
    return maps


def mask_weather(cues: Sequence[Cue], maps: np.ndarray, clear_mask: np.ndarray) -> None:
    """Zero the `maps` of the weather-sensitive `cues` outside `clear_mask`, in place."""
    for cue, cue_maps in zip(cues, maps, strict=True):
        if cue.is_masked_in_weather:
            apply_mask(cue_maps, clear_mask, in_place=True)


def attenuate_large_objects(cues: Sequence[Cue], maps: np.ndarray, blobs: np.ndarray) -> None:
    """Scale down the `maps` of the `cues` that require it around large `blobs`, in place.

    The object cues judge those by where they touch the ground. `blobs` are rows of `BLOB_COLUMNS`.
    """
    is_attenuated = [cue.is_attenuated_on_large_objects for cue in cues]
    attenuate_maps(blobs, np.array(is_attenuated), maps)
