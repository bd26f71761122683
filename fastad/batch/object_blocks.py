"""Application of the object scorer to a recording's rows, in blocks of bounded size."""

from datetime import datetime

from fastad.core.frame_scores import FrameScores
from fastad.model import Model
from fastad.scoring.object_scorer import ObjectScorer

BLOCK_ROW_COUNT = 4096  # bounds the object scorer's temporary arrays


class BlockObjectScorer:
    """Passes the rows of one recording, in order, through one `ObjectScorer`.

    Args:
        model: The model that produced the rows.
        start_time: Wall-clock time of the recording's timestamp 0, or None if it is unknown.

    Attributes:
        scorer: The object scorer, whose times are the recording's.
    """

    def __init__(self, model: Model, start_time: datetime | None = None) -> None:
        self.scorer = ObjectScorer(model, start_time)
        self._row_count = 0

    def score_frames(self, frames: FrameScores, offset_seconds: float = 0.0) -> FrameScores:
        """Return `frames`, whose times count from `offset_seconds`, with their objects scored."""
        blocks = []
        for start in range(0, len(frames), BLOCK_ROW_COUNT):
            block = frames[start : start + BLOCK_ROW_COUNT].renumber(self._row_count)
            blocks.append(self.scorer.push(block.shift_time(offset_seconds)))
            self._row_count += len(block)
        scored = FrameScores.concatenate([frames[:0], *blocks])
        scored.rows["time"] = frames.rows["time"]
        return scored
