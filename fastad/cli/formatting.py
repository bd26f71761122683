"""Human-readable formatting of alerts, evaluations and models."""

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from fastad.utils.text import escape_unprintable
from fastad.utils.timecodes import format_duration

if TYPE_CHECKING:
    from fastad.core.alerts import Alert
    from fastad.evaluation.evaluate import Evaluation
    from fastad.feedback.correction import Correction
    from fastad.model import Model


def format_fit_summary(path: str, model: Model) -> str:
    """Format one line on the fitted `model`, which was saved to `path`."""
    info = model.info()
    is_quiet = info.get("is_quiet", False) and "views" not in info
    return (
        f"{escape_unprintable(path)}  trained on {model.training_frame_count} frames "
        f"at {1 / model.interval:.4g} fps, threshold {model.threshold:.1f}"
        + (f", {info['tracks']['tracks']} tracks embedded" if "tracks" in info else "")
        + ("; the view is mostly empty, so every visit is an event" if is_quiet else "")
    )


def format_correction(path: str, correction: Correction) -> str:
    """Format one line on the effect of `correction`, whose model was saved to `path`."""
    return (
        f"{escape_unprintable(path)}  "
        f"marked normal: {correction.silent} of {correction.normal} suppressed; "
        f"incidents: {correction.firing} of {correction.incidents} detected"
    )


def format_alert(alert: Alert) -> str:
    """Format `alert` as one log line: time, camera, score, and reason or duration."""
    event = alert.event
    description = (
        event.reason
        if alert.state == "open"
        else f"closed after {format_duration(event.end - event.start)}"
    )
    return escape_unprintable(
        f"{alert.time:%Y-%m-%d %H:%M:%S}  {alert.source}  {event.score:4.1f}  {description}"
    )


def format_evaluation(evaluation: Evaluation) -> str:
    """Format the metrics of `evaluation` as a two-column table."""
    rows = [
        ("videos", str(evaluation.videos)),
        ("frames", f"{evaluation.frames}, {evaluation.abnormal_frames} abnormal"),
        ("frame AUC", f"{evaluation.auc:.3f}"),
        ("EER", f"{evaluation.eer:.3f}"),
        ("AP", f"{evaluation.ap:.3f}"),
    ]
    if evaluation.pixel_auc is not None:
        rows.append(
            ("pixel AUC", f"{evaluation.pixel_auc:.3f} on {evaluation.videos_with_masks} videos")
        )
    return format_table(rows, "<<")


def _list_regime_rows(views: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Return table rows for the lights and the quiet hours of `views`, from `Model.info()`."""
    rows = []
    for number, view in enumerate(views, 1):
        prefix = f"view {number}: " if len(views) > 1 else ""
        lights = view.get("lights", [])
        rows += [
            (
                "light",
                f"{prefix}brightness {light['brightness']}, occupied {light['occupancy']:.0%} of "
                f"{light['seconds']:.0f} s" + (", so every visit is an event" * light["is_quiet"]),
            )
            for light in (lights if len(lights) > 1 else [])
        ]
        if hours := view.get("quiet_hours"):
            starts = [hour for hour in hours if (hour - 1) % 24 not in hours]
            periods = [
                f"{start:02}:00-{next(h % 24 for h in count(start) if h % 24 not in hours):02}:00"
                for start in starts
            ]
            rows.append(("quiet hours", prefix + ", ".join(periods)))
    return rows


def format_model_info(model_info: dict[str, Any]) -> str:
    """Format `model_info`, which is `Model.info()` plus "kernels", as a two-column table."""
    rows = [
        ("method", "{method}, lambda {lambda:g}, s {s}"),
        ("trained on", "{frames} frames of {frame_size[0]}x{frame_size[1]}, {fps:.4g} fps"),
        ("threshold", "{threshold:.2f}"),
        ("analyzed region", "{crop}, grid {grid}, {share_watched:.0%} of the frame included"),
        ("decoding", "{decoding_text}"),
        ("trained regions", "{regions_trained} of {regions}"),
        ("K per region", "mean {k_mean:.2f}, variance {k_variance:.2f}"),
        ("checking ratio", "{checking_ratio:.3f}"),
        ("CPU kernels", "{kernels}"),
    ]
    if "false_alarms" in model_info:
        rows.insert(
            3,
            (
                "false alarms",
                "{false_alarms:.3g} per hour, calibrated on {calibration_seconds:.0f} s",
            ),
        )
    if occupancies := [
        f"{view['occupancy']:.0%} of the time"
        + (", so every visit is an event" if view["is_quiet"] else "")
        for view in model_info.get("views", [model_info])
        if view.get("occupancy") is not None
    ]:
        rows.insert(2, ("occupancy", "; ".join(occupancies)))
        rows[3:3] = _list_regime_rows(model_info.get("views", [model_info]))
    model_info = model_info | {"crop": "{2}x{3} at {0},{1}".format(*model_info["analysed_box"])}
    enabled_options = [
        label.replace("_", " ")
        for label, is_enabled in model_info["decoding"].items()
        if is_enabled
    ]
    model_info["decoding_text"] = (
        f"may {' and '.join(enabled_options)}" if enabled_options else "exact"
    )
    formatted_rows = [(label, template.format_map(model_info)) for label, template in rows]
    if tracks := model_info.get("tracks"):
        text = "{crops} crops of {tracks} tracks, embedded by {encoder}".format_map(tracks)
        formatted_rows.insert(2, ("normal tracks", escape_unprintable(text)))
    return format_table(
        formatted_rows + [("note", escape_unprintable(notice)) for notice in model_info["notices"]],
        "<<",
    )


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Format `rows` in aligned columns. `alignments` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    row_template = "  ".join(
        f"{{:{alignment}{width}}}" for alignment, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(row_template.format(*row).rstrip() for row in rows)
