"""Selection of the reason that explains each frame's dominant cue."""

from collections.abc import Sequence

import numpy as np

from fastad.core.detections import Reason
from fastad.core.events import QUIET_VIEW_REASON
from fastad.methods.cues.cue import Cue, VelocityVote
from fastad.methods.cues.motion import MotionVectors, convert_to_polar
from fastad.methods.cues.velocity import VELOCITY_REASONS, VelocityModel
from fastad.methods.objects.cues import OBJECT_CUES
from fastad.methods.objects.stationary.scorer import REASONS as STATIONARY_REASONS
from fastad_ext.grid import find_peaks

PRESENCE_REASON = Reason("presence", QUIET_VIEW_REASON)
LIGHT_PRESENCE_REASON = Reason(
    "presence", "something moves in a light in which this view is usually empty"
)
HOUR_PRESENCE_REASON = Reason("presence", "present at an hour when this view is usually empty")
UNSEEN_LIGHT_PRESENCE_REASON = Reason(
    "presence", "something moves in an unfamiliar light, in which this view had been empty"
)
_MIN_VOTER_FRACTION = 0.8  # of the peak, above which a cell votes


class ReasonClassifier:
    """Chooses among the reasons of `cues`, and those of a vote by the motion at the peak.

    Attributes:
        reasons: The distinct reasons. Their order depends only on `cues`, so the indices in a
            resume directory stay valid for its model.
    """

    def __init__(self, cues: Sequence[Cue], velocity_model: VelocityModel) -> None:
        self.reasons = tuple(
            dict.fromkeys(
                [
                    *VELOCITY_REASONS,
                    *(cue.reason for cue in cues),
                    PRESENCE_REASON,
                    *(cue.reason for cue in OBJECT_CUES),
                    *STATIONARY_REASONS.values(),
                    LIGHT_PRESENCE_REASON,
                    HOUR_PRESENCE_REASON,
                    UNSEEN_LIGHT_PRESENCE_REASON,
                ]
            )
        )
        self._velocity_model = velocity_model
        self._reason_index_by_cue = np.array([self.reasons.index(cue.reason) for cue in cues])
        self._has_vote = {
            vote: np.array([cue.velocity_vote is vote for cue in cues]) for vote in VelocityVote
        }

    def classify_maps(
        self,
        anomaly_maps: np.ndarray,
        cue_indices: np.ndarray,
        frame_indices: np.ndarray,
        flow: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each map's index into `reasons`, and its speed ratio.

        Args:
            anomaly_maps: The map of each detection's dominant cue, shape (map_count, rows, cols).
            cue_indices: The cue of each map, shape (map_count,).
            frame_indices: The frame of each map, shape (map_count,).
            flow: Shape (frame_count, rows, cols, 3).
        """
        map_count, flat = len(anomaly_maps), anomaly_maps.reshape(len(anomaly_maps), -1)
        is_voter = flat > _MIN_VOTER_FRACTION * find_peaks(anomaly_maps)[:, None]
        map_indices, cell_indices = np.divmod(np.flatnonzero(is_voter), flat.shape[1])
        cell_flow = flow.reshape(len(flow), -1, 3)[frame_indices[map_indices], cell_indices]
        vectors = MotionVectors(map_indices, cell_indices, *convert_to_polar(cell_flow))
        speed_excess, rarity = self._velocity_model.score_motion(vectors)
        uses_stronger = self._has_vote[VelocityVote.STRONGER][cue_indices]
        uses_rarity = self._has_vote[VelocityVote.RARITY][cue_indices]
        is_rarer = rarity > speed_excess
        is_rarity_vote = np.where(uses_stronger[map_indices], is_rarer, uses_rarity[map_indices])
        vote_weights = vectors.weight * (np.where(is_rarity_vote, rarity, speed_excess) + 1e-3)
        log_speed_ratio, vector_reasons = self._velocity_model.classify_anomalies(
            vectors, is_rarity_vote
        )
        reason_count = len(VELOCITY_REASONS)
        votes = np.bincount(
            reason_count * map_indices + vector_reasons, vote_weights, reason_count * map_count
        ).reshape(map_count, reason_count)
        total_weight = votes.sum(axis=1) + 1e-12
        is_decisive = total_weight > np.bincount(map_indices, vectors.weight, map_count) / 2 + 0.5
        uses_cue_reason = self._has_vote[VelocityVote.NONE][cue_indices] | (
            uses_stronger & ~is_decisive
        )
        log_ratio_sums = np.bincount(map_indices, vote_weights * log_speed_ratio, map_count)
        return (
            np.where(uses_cue_reason, self._reason_index_by_cue[cue_indices], votes.argmax(axis=1)),
            np.exp(np.abs(log_ratio_sums / total_weight)),
        )
