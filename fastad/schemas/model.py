"""The `settings` JSON of a model file."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field

UnitInterval = Annotated[float, Meta(ge=0, le=1)]
# The cues of a calibration that has no `cues` key.
IMPLICIT_CUE_NAMES = ("speed", "burst", "rarity", "place", "shape", "stillness")


class DecodeOptionsSchema(Struct, kw_only=True):
    """The decoder's speed-ups. Formats 1 and 2 use none. An unset factor is 4."""

    skip_loop_filter: bool = field(name="skip_loop_filter", default=False)
    reduce_size: bool = field(name="reduce_size", default=False)
    min_loop_filter_factor: float | UnsetType = field(name="min_loop_filter_factor", default=UNSET)


class TrainingTracksSchema(Struct, kw_only=True):
    """The settings of the arrays `tracks.*`, which `fit --embed` adds."""

    encoder_name: str = field(name="encoder")
    encoder_id: str = field(name="encoder_id")


class ModelSchema(Struct, kw_only=True):
    """The settings that all methods have. Format 1 has no `crop` or `grid`.

    The fields correspond to the attributes of `Model`. `crop` is left, top, right and bottom, as
    fractions of the frame.
    """

    method: str = field(name="method")
    threshold: float = field(name="threshold")
    frame_interval: float = field(name="interval")  # seconds between frames
    frame_size: tuple[int, int] = field(name="frame_size")  # width and height
    frame_count: int = field(name="frames")
    notices: list[str] = field(name="notices")
    crop: tuple[float, float, float, float] = field(name="crop", default=(0.0, 0.0, 1.0, 1.0))
    grid: int = field(name="grid", default=1)
    decode_options: DecodeOptionsSchema = field(
        name="decoding", default_factory=DecodeOptionsSchema
    )
    other_frame_sizes: tuple[tuple[int, int], ...] | UnsetType = field(
        name="other_frame_sizes", default=UNSET
    )
    training_tracks: TrainingTracksSchema | UnsetType = field(name="tracks", default=UNSET)
    # Validated by `Method.deserialize`.
    method_settings: Any = field(name="method_settings", default=UNSET)


class SparseCombinationSettingsSchema(Struct, kw_only=True):
    """The `method_settings` of the method `paper`. `bound` is the error bound λ."""

    bound: float = field(name="bound")
    checking_ratio: UnitInterval = field(name="checking_ratio")


class CalibrationSchema(Struct, kw_only=True):
    """The stored form of `Calibration`. Each list has one value per cue.

    `cue_names` gives their order, which the first axis of the array `allowed` also has.
    """

    cue_names: tuple[str, ...] | UnsetType = field(name="cues", default=UNSET)
    tail_thresholds: list[float] = field(name="seldom")
    tail_scales: list[float] = field(name="decade")
    base_score: float = field(name="base")
    seconds: float = field(name="seconds")


class ObjectSettingsSchema(Struct, kw_only=True):
    """The settings of a view's object level, which formats before 6 do not have."""

    calibration: CalibrationSchema = field(name="calibration")


class CueSettingsSchema(Struct, kw_only=True):
    """The `method_settings` of `cues`. Formats before 5 have no `occupancy` or `has_weather`."""

    tiles: list[SparseCombinationSettingsSchema] = field(name="tiles")
    is_textured: bool = field(name="distinct")
    is_trusted: bool = field(name="vetted")
    occupancy: UnitInterval | UnsetType = field(name="occupancy", default=UNSET)
    has_weather: bool | UnsetType = field(name="has_weather", default=UNSET)
    rejects_nuisances: bool | UnsetType = field(name="rejects_nuisances", default=UNSET)
    calibration: CalibrationSchema = field(name="calibration")
    objects: ObjectSettingsSchema | UnsetType = field(name="objects", default=UNSET)


class MultiViewSettingsSchema(Struct, kw_only=True):
    """The `method_settings` of `cues` for several views."""

    views: Annotated[list[CueSettingsSchema], Meta(min_length=2)] = field(name="views")
