"""The model of a view's normal motion and appearance, and the features that cues share."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.cues import presence, suppression
from fastad.methods.cues.background import BackgroundModel, detect_black
from fastad.methods.cues.motion import MotionObservation, extract_motion_vectors
from fastad.methods.cues.shape import ShapeModel
from fastad.methods.cues.velocity import DIRECTION_BIN_COUNT, VelocityModel
from fastad.methods.sparse_combination.model import REGION_GRID_SHAPE, CombinationModel
from fastad.methods.storage import add_prefix, get_validated_array, select_by_prefix
from fastad.schemas.model import CueSettingsSchema, SparseCombinationSettingsSchema
from fastad_ext import SCALE_SHAPES
from fastad_ext.grid import apply_mask, find_peaks, pool_regions, sum_3x3_blocks
from fastad_ext.nuisance import ChangeKind, dilate_mask


class FrameMeasurements(NamedTuple):
    """Intermediate results that are computed once for all cues. Feedback has been applied to them.

    Attributes:
        normality_model: The model that the frames were compared with.
        observation: The motion of the frames, including that of moving light.
        residual: Reconstruction error, float32, shape (frame_count, region_rows, region_cols).
        speed_excess: float32, shape (frame_count, rows, cols), in [0, 1], times the flow weight.
        velocity_rarity: Rarity of each cell's direction and speed, in the same format.
        foreground_weight: Confidence that foreground moves in each cell, with or without a flow
            match, in the same format.
    """

    normality_model: NormalityModel
    observation: MotionObservation
    residual: np.ndarray
    speed_excess: np.ndarray
    velocity_rarity: np.ndarray
    foreground_weight: np.ndarray


@dataclass(frozen=True)
class NormalityModel:
    """The fitted statistics behind all the cues.

    Attributes:
        tile_models: The sparse combinations of each tile, in row-major order.
        velocity_model: Distribution of speed and direction in each cell.
        location_rarity: float32, shape (rows, cols), in [0, 1]. Rarity of any motion in each cell,
            which also applies to objects that have no flow match.
        shape_model: Normal reconstruction error of each region.
        background_model: The view's backgrounds.
        suppression_mask: Motion that was labeled normal; see `extend_suppression_mask`.
    """

    tile_models: list[CombinationModel]
    velocity_model: VelocityModel
    location_rarity: np.ndarray
    shape_model: ShapeModel
    background_model: BackgroundModel
    suppression_mask: np.ndarray | None = None

    @property
    def map_shape(self) -> tuple[int, int]:
        """Rows and columns of cells."""
        return self.background_model.backgrounds.shape[1:]

    @property
    def shared_fields(self) -> list[tuple]:
        """The dtype fields that the features have with any set of cues."""
        return [
            *presence.list_feature_fields(self.map_shape),
            ("speed_excess", "f4", self.map_shape),  # 3x3 sums
            ("v", "f4"),
            ("has_motion", "?"),  # in any cell, however weak
            ("illumination_offset", "i2"),
            ("background_index", "u1"),
            ("view_index", "u1"),
            ("light_class", "u1"),
        ]

    def measure_frames(
        self, observation: MotionObservation, residual: np.ndarray, out: np.ndarray
    ) -> FrameMeasurements:
        """Fill `shared_fields` except `v`, `view_index` and `light_class`; return the other inputs.

        Args:
            observation: The motion of the frames.
            residual: float32, shape (frame_count, region_rows, region_cols), from
                `shape.compute_residuals`.
            out: The feature records, shape (frame_count,).
        """
        match = self.background_model.match_frames(observation.thumbnail)
        out["background_index"], out["view_state"] = match.background_index, match.view_state
        out["background_difference"] = match.background_difference
        out["illumination_offset"] = match.illumination_offset
        motion_mask = observation.motion_mask
        out["view_state"][detect_black(observation.thumbnail, motion_mask)] = ViewState.BLACK
        out["flow"] = observation.flow  # NumPy skips this if the flow is already there
        out["motion_mask"] = motion_mask
        out["change_kind"] = observation.change_kind
        out["has_motion"] = find_peaks(observation.motion_weight) > 0
        presence.extract_features(out)
        maps = np.zeros((2, *observation.motion_weight.shape), np.float32)
        if not out["has_motion"].any():
            out["speed_excess"] = 0
            return FrameMeasurements(self, observation, residual, maps[0], maps[1], maps[0])
        clear_mask, motion_weight = None, observation.motion_weight
        if (is_light := (observation.change_kind == ChangeKind.LIGHT.value) & motion_mask).any():
            clear_mask = ~is_light
            motion_weight = apply_mask(motion_weight, clear_mask)
            # A nuisance that overlaps an ordinary object gives it an unusual shape.
            is_near_light = dilate_mask(dilate_mask(is_light))
            residual = residual * (pool_regions(is_near_light.astype(np.float32)) == 0)
        vectors = extract_motion_vectors(observation.flow, clear_mask)
        is_aligned = out["view_state"] != ViewState.MOVED
        speed_excess, rarity = self.velocity_model.score_motion(vectors)
        if not is_aligned.all():
            speed_excess = np.where(
                is_aligned[vectors.frame_index],
                speed_excess,
                self.velocity_model.score_global_speed(vectors),
            )
            rarity *= is_aligned[vectors.frame_index]
        foreground_weight = apply_mask(motion_weight, match.foreground_mask)
        if self.suppression_mask is not None:
            is_suppressed = (
                suppression.detect_suppressed_vectors(self.suppression_mask, vectors)
                & is_aligned[vectors.frame_index]
            )
            rarity *= ~is_suppressed
            foreground_weight *= ~suppression.compute_suppressed_cells(
                vectors, is_suppressed, foreground_weight.shape
            )
        indices = vectors.frame_index * maps[0, 0].size + vectors.cell_index
        maps[0].reshape(-1)[indices] = speed_excess * vectors.weight
        maps[1].reshape(-1)[indices] = rarity * vectors.weight
        sum_3x3_blocks(maps[0], out["speed_excess"])
        return FrameMeasurements(self, observation, residual, maps[0], maps[1], foreground_weight)

    def serialize(self) -> tuple[list[SparseCombinationSettingsSchema], dict[str, np.ndarray]]:
        """Return the settings of each tile, and the arrays by stored name."""
        tile_settings, background_model = [], self.background_model
        arrays = self.velocity_model.serialize() | {
            "vacancy": self.location_rarity,
            "residual_limit": self.shape_model.max_log_residual,
            "backgrounds": background_model.backgrounds,
        }
        if self.suppression_mask is not None:
            arrays["excused"] = self.suppression_mask
        for tile_index, tile in enumerate(self.tile_models):
            settings, tile_arrays = tile.serialize()
            tile_settings.append(settings)
            arrays |= add_prefix(tile_arrays, f"{tile_index}.")
        return tile_settings, arrays

    @classmethod
    def deserialize(
        cls, settings: CueSettingsSchema, arrays: dict[str, np.ndarray], grid: int
    ) -> Self:
        """Restore a model of `grid` tiles per side from its stored `settings` and `arrays`."""
        map_shape, region_shape = (
            (grid * rows, grid * cols) for rows, cols in (SCALE_SHAPES[1], REGION_GRID_SHAPE)
        )
        backgrounds = get_validated_array(
            arrays, "backgrounds", np.uint8, (len(arrays["backgrounds"]), *map_shape)
        )
        return cls(
            [
                CombinationModel.deserialize(
                    settings.tiles[tile_index], select_by_prefix(arrays, f"{tile_index}.")
                )
                for tile_index in range(grid**2)
            ],
            VelocityModel.deserialize(arrays, map_shape),
            get_validated_array(arrays, "vacancy", np.float32, map_shape),
            ShapeModel(get_validated_array(arrays, "residual_limit", np.float32, region_shape)),
            BackgroundModel(
                backgrounds, is_textured=settings.is_textured, is_trusted=settings.is_trusted
            ),
            get_validated_array(arrays, "excused", np.uint32, (*map_shape, DIRECTION_BIN_COUNT))
            if "excused" in arrays
            else None,
        )
