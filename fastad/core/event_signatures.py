"""Signatures of events, and the test of whether one event repeats another.

A signature depends on no model or region, so a verdict applies unchanged after a refit.
"""

import zlib

import numpy as np

from fastad.core.events import QUIET_VIEW_REASON, REQUESTED_CUES, STATIONARY_CUES, Event

_SAMPLE_COUNT = 32
# An index stores these records. The samples are evenly spaced in time, and have an x and a y row.
# Lengths are fractions of the frame's width, and times are seconds.
SIGNATURE_DTYPE = np.dtype(
    [
        ("category", "<u4"),
        ("label", "<u4"),  # a checksum, or 0 if the object was not recognized
        ("is_requested", "?"),
        ("is_open", "?"),
        ("score", "<f4"),
        ("duration", "<f4"),
        ("center", "<f2", (2, _SAMPLE_COUNT)),
        ("size", "<f2", (2, _SAMPLE_COUNT)),
        ("velocity", "<f2", (2, _SAMPLE_COUNT)),
    ]
)
# Any other category is the checksum of a cue or a reason.
_PRESENCE_CATEGORY, _MOTION_CATEGORY, _TAMPER_CATEGORY = range(3)
_BODY_CUES = frozenset({"posture", "agitation"})
_SMOOTHING_OFFSETS_SECONDS = np.linspace(-0.5, 0.5, 5)
_MIN_TRAVEL_RATIO = 0.75  # of the distance between box centers to the largest box
_ONSET_SECONDS = 2.0  # until then, an open event may be too short to have traveled

# The tolerances of a repeat. See "Verdicts" in docs/benchmarks.md.
_MAX_SCORE_RATIO, _SCORE_MARGIN = 1.25, 1.5
# A sample covers its box, this margin, and the distance that it travels in this time.
_POSITION_MARGIN, _POSITION_MARGIN_SECONDS = 0.03, 0.5
_MAX_GROWTH_RATIO, _MAX_SHRINK_RATIO, _SIZE_MARGIN = 1.5, 1.7, 0.02
# Velocities may differ by this fraction of the higher speed, plus this many box sides per second.
_VELOCITY_TOLERANCE, _JITTER_TOLERANCE = 0.35, 0.5
_MAX_OUTLIER_SECONDS, _MAX_OUTLIER_FRACTION = 1.0, 0.4  # with another size or velocity
_BLOCK_SIZE = 64  # events or pairs per array operation, so that its operands stay in the cache


def compute_signature(
    event: Event, frame_width: int, *, is_open: bool = False, trajectory: np.ndarray | None = None
) -> np.ndarray:
    """Return the signature of `event`, shape (1,) of `SIGNATURE_DTYPE`.

    Args:
        event: The event.
        frame_width: The width in pixels of the frame that its boxes refer to.
        is_open: Whether it is only the start of an event.
        trajectory: Rows that replace `event.trajectory`.
    """
    if trajectory is None:
        trajectory = np.array(event.trajectory or [(event.peak, event.score, *event.box)], float)
    times, sizes = trajectory[:, 0], trajectory[:, 4:].T / frame_width
    centers = trajectory[:, 2:4].T / frame_width + sizes / 2
    sample_times = np.linspace(times[0], times[-1], _SAMPLE_COUNT)

    def smooth(value_times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return trimmed means, which ignore a box that briefly jumps to another object."""
        windows = sample_times[:, None] + _SMOOTHING_OFFSETS_SECONDS
        values = np.sort([np.interp(windows, value_times, row) for row in rows])
        return values[..., 1:-1].mean(axis=-1)

    signature = np.zeros(1, SIGNATURE_DTYPE)
    signature["category"] = _get_category(event)
    signature["label"] = _compute_checksum(event.label or "")
    signature["is_requested"], signature["is_open"] = event.cue in REQUESTED_CUES, is_open
    signature["score"], signature["duration"] = event.score, times[-1] - times[0]
    signature["center"] = [np.interp(sample_times, times, row) for row in centers]
    signature["size"] = smooth(times, sizes)
    # The box of something that waves in place jumps, so its velocity stays 0.
    travel_ratios = np.ptp(centers, axis=1) / sizes.max(axis=1).clip(1e-6)
    has_just_begun = is_open and times[-1] - times[0] < _ONSET_SECONDS
    if len(times) > 1 and (has_just_begun or travel_ratios.max() > _MIN_TRAVEL_RATIO):
        velocities = np.diff(centers) / np.diff(times).clip(1e-3)
        signature["velocity"] = smooth((times[1:] + times[:-1]) / 2, velocities)
    return signature


def is_stationary(signature: np.ndarray) -> bool:
    """Return whether the event of `signature` has lasted a while, and has not traveled."""
    return bool(signature["duration"][0] >= _ONSET_SECONDS and not signature["velocity"].any())


class MarkedEvents:
    """The `signatures` of events that others are compared with, shape (marked_count,)."""

    def __init__(self, signatures: np.ndarray) -> None:
        self.signatures = signatures
        centers, radii = signatures["center"].astype(np.float32), _compute_radii(signatures)
        self._lower_bounds = (centers - radii).min(axis=2).T
        self._upper_bounds = (centers + radii).max(axis=2).T

    def find_repeats(self, events: np.ndarray, *, is_mutual: bool = False) -> np.ndarray:
        """Return for each of `events` the index of the first marked event that it repeats, or -1.

        A repeat has a compatible cue and label, is not much stronger, stays on the marked event's
        path or a part of it, and has about its size and velocity there. Tampering repeats nothing.

        Args:
            events: Signatures, shape (event_count,).
            is_mutual: Also require the marked event to repeat the other.
        """
        indexes, no_index = np.full(len(events), len(self.signatures)), len(self.signatures)
        for start in range(0, len(events) if no_index else 0, _BLOCK_SIZE):
            block = events[start : start + _BLOCK_SIZE]
            block_indexes = indexes[start : start + _BLOCK_SIZE]
            pairs = np.argwhere(self._select_candidates(block).T)  # in the order of `signatures`
            while len(pairs):
                (marked_index, event_index), pairs = pairs[:_BLOCK_SIZE].T, pairs[_BLOCK_SIZE:]
                first, second = block[event_index], self.signatures[marked_index]
                is_repeat = _follows_path(first, second)
                if is_mutual:
                    is_repeat &= _is_compatible(second, first) & _follows_path(second, first)
                np.minimum.at(block_indexes, event_index[is_repeat], marked_index[is_repeat])
                pairs = pairs[block_indexes[pairs[:, 1]] == no_index]
        return np.where(indexes == no_index, -1, indexes)

    def _select_candidates(self, events: np.ndarray) -> np.ndarray:
        """Return the pairs that pass the cheap tests; bool, shape (event_count, marked_count)."""
        centers = events["center"].astype(np.float32)
        is_above = centers.min(axis=2)[..., None] >= self._lower_bounds
        is_below = centers.max(axis=2)[..., None] <= self._upper_bounds
        return (is_above & is_below).all(axis=1) & _is_compatible(events[:, None], self.signatures)


def _compute_checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def _get_category(event: Event) -> int:
    """Return what a verdict must share with `event`. One object has various motion cues."""
    reason = event.reason.removeprefix(f"{event.label}: ")
    if event.cue == "camera":
        return _TAMPER_CATEGORY
    if event.cue == "presence":  # the other reasons are of an unusual hour or light
        return _PRESENCE_CATEGORY if reason == QUIET_VIEW_REASON else _compute_checksum(reason)
    if event.cue == "description":
        return _compute_checksum(reason)
    has_own_category = event.cue in _BODY_CUES | STATIONARY_CUES | REQUESTED_CUES
    return _compute_checksum(event.cue) if has_own_category else _MOTION_CATEGORY


def _is_compatible(events: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Compare the scalar fields of two arrays of signatures, which broadcast."""
    category, marked_category = events["category"], marked["category"]
    # An event begins as presence or motion, before it has a more specific cue.
    is_less_specific = (category <= _MOTION_CATEGORY) & (category < marked_category)
    has_label = (events["label"] == marked["label"]) | (events["label"] == 0)
    return (
        ((category == marked_category) | is_less_specific)
        & (marked_category != _TAMPER_CATEGORY)
        & (events["is_requested"] == marked["is_requested"])
        & (has_label | (marked["label"] == 0))
        & (events["score"] <= _compute_max_scores(marked))
    )


def _compute_max_scores(marked: np.ndarray) -> np.ndarray:
    """Return the highest score of a repeat. Only that tells a fall from sitting down."""
    has_margin = ~np.isin(marked["category"], [_compute_checksum(cue) for cue in _BODY_CUES])
    margins = np.minimum(_SCORE_MARGIN, marked["score"] / 2)
    return _MAX_SCORE_RATIO * marked["score"] + has_margin * margins


def _compute_radii(signatures: np.ndarray) -> np.ndarray:
    """Return the distance that each sample covers; float32, shape (count, 2, sample_count)."""
    sizes, velocities = (signatures[name].astype(np.float32) for name in ("size", "velocity"))
    return sizes / 2 + _POSITION_MARGIN + _POSITION_MARGIN_SECONDS * np.abs(velocities)


def _follows_path(events: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Compare the samples of corresponding signatures, both of shape (pair_count,)."""

    def broadcast_field(name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return arrays that broadcast to (pair_count, 2, marked sample, event sample)."""
        values, marked_values = events[name].astype(np.float32), marked[name].astype(np.float32)
        return values[:, :, None], marked_values[..., None]

    center, marked_center = broadcast_field("center")
    is_near = np.abs(center - marked_center) <= _compute_radii(marked)[..., None]
    size, marked_size = broadcast_field("size")
    has_size = size <= _MAX_GROWTH_RATIO * marked_size + _SIZE_MARGIN
    has_size &= marked_size <= _MAX_SHRINK_RATIO * size + _SIZE_MARGIN
    velocity, marked_velocity = broadcast_field("velocity")
    speed, marked_speed = (np.hypot(v[:, 0], v[:, 1]) for v in (velocity, marked_velocity))
    tolerance = _VELOCITY_TOLERANCE * np.maximum(speed, marked_speed)
    tolerance += _JITTER_TOLERANCE * marked_size.min(axis=1)
    differences = np.square(velocity - marked_velocity)
    has_velocity = differences[:, 0] + differences[:, 1] <= np.square(tolerance)
    has_velocity |= ~marked_speed.any(axis=1, keepdims=True)  # its position is limit enough

    is_on_path = is_near[:, 0] & is_near[:, 1]
    is_inlier = (is_on_path & has_size[:, 0] & has_size[:, 1] & has_velocity).any(axis=1)
    sample_indexes = np.arange(_SAMPLE_COUNT)
    last_inliers = np.maximum.accumulate(np.where(is_inlier, sample_indexes, -1), axis=1)
    outlier_steps = (sample_indexes - last_inliers).max(axis=1) - 1
    return (
        is_on_path.any(axis=1).all(axis=1)
        & (outlier_steps * events["duration"] < _MAX_OUTLIER_SECONDS * (_SAMPLE_COUNT - 1))
        & (events["is_open"] | (1 - is_inlier.mean(axis=1) <= _MAX_OUTLIER_FRACTION))
    )
