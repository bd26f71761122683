"""The output of `fastad eval --json`."""

from msgspec import Struct, field

from fastad.schemas.diagnostics import DiagnosticSchema


class EvaluationSchema(Struct, kw_only=True):
    """Frame-level metrics, and what they were measured on."""

    auc: float = field(name="auc")
    eer: float = field(name="eer")
    average_precision: float = field(name="ap")
    pixel_auc: float | None = field(name="pixel_auc")
    video_count: int = field(name="videos")
    masked_video_count: int = field(name="videos_with_masks")
    frame_count: int = field(name="frames")
    abnormal_frame_count: int = field(name="abnormal_frames")
    errors: list[str] = field(name="errors")
    notices: list[str] = field(name="notices")
    diagnostics: list[DiagnosticSchema] = field(name="diagnostics")
