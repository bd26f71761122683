"""The command-line options that select a scan's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastad.utils.timecodes import CLIP_PADDING_SECONDS


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """What to print and write. A path is None if that output is not requested.

    Attributes:
        as_json: Print JSON lines instead of tables.
        scores: Path of the per-frame scores CSV.
        report: Path of the HTML report.
        clips: Directory for the events' clips.
        recap: Path of the video of all events.
        lead: Seconds of footage before and after each event, in the clips and the recap.
        draw: Draw bounding boxes on the clips.
        clock: Draw the camera's name and the time on the clips.
        verdicts: Verdict files to apply to the report, the clips and the recap.
    """

    as_json: bool = False
    scores: str | None = None
    report: str | None = None
    clips: str | None = None
    recap: str | None = None
    lead: float = CLIP_PADDING_SECONDS
    draw: bool = False
    clock: bool = False
    verdicts: Sequence[str] = ()

    @property
    def has_review_output(self) -> bool:
        """Whether a report, clips or a recap is requested."""
        return any(path is not None for path in (self.report, self.clips, self.recap))
