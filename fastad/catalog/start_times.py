"""The wall-clock start times of files, from their paths and their containers."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise

from fastad.catalog.daylight_saving import resolve_daylight_saving
from fastad.catalog.probing import VideoHeader, read_header
from fastad.core.cameras import CameraKey
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.sources.video_file import VideoFile
from fastad.utils.path_times import MASK, ParsedPath, PathTime, parse_path
from fastad.utils.time_options import CONTAINER_TIME, TimeOptions
from fastad.utils.timecodes import format_wall_clock_time
from fastad.video.frames import FrameRate

_VALID_UNIX_TIMES = range(1_104_537_600, 4_102_444_800)  # 2005 to 2100; a reset clock is earlier
_MAX_ROUNDING_SECONDS = 2.0  # of the difference between two times and a duration
_MAX_ZONE_OFFSET_SECONDS, _ZONE_STEP_SECONDS = 14 * 3600, 900
_MAX_KEYFRAME_SECONDS = 60.0  # by which an export can start before the time in its name
_MAX_PRE_RECORD_SECONDS = 10.0  # by which a motion-triggered file can overlap the previous one
_MIN_END_TIME_PAIRS = 3  # fewer can be gaps that happen to match
_INCOMPLETE_TIME_REASON = "the path does not have both a date and a time of day"
# Twelve digits in a row, or in groups if the first, third or fifth starts a year.
_UNRECOGNIZED_TIME = re.compile(r"\d{12}|(?<!\d)(?=(?:\d[-_. ]?){12})(?:\d\d[-_.]?){0,2}20[1-3]\d")


@dataclass(eq=False)
class StartTime:
    """What is known about the time of a file's first frame.

    Attributes:
        path: The parsed path of the file.
        header: Its container's metadata.
        estimate: The best guess, in the recorder's time zone, which is this machine's if the time
            is naive. It orders and joins files even if it is ambiguous.
        resolution: The precision of `estimate`, in seconds.
        is_ambiguous: Whether `estimate` may be wrong.
        notice: What the user should know about the times of the file's camera, if anything.
    """

    path: ParsedPath
    header: VideoHeader
    estimate: datetime | None = None
    resolution: float = 1.0
    is_ambiguous: bool = False
    notice: str | None = None

    @cached_property
    def camera_key(self) -> CameraKey:
        """The camera of the file's first video stream, by its path."""
        return CameraKey.from_path(self.path)

    @property
    def time(self) -> datetime | None:
        """`estimate`, or None if it is ambiguous."""
        return None if self.is_ambiguous else self.estimate

    def create_diagnostic(self) -> Diagnostic | None:
        """Return `notice` as a diagnostic, or None if there is none."""
        code = DiagnosticCode.CLOCK_ASSUMED if self.time else DiagnosticCode.CLOCK_AMBIGUOUS
        return Diagnostic(code, self.notice) if self.notice else None

    def reject(self, reason: str, recorded_at: str = "with the start time or its pattern") -> None:
        """Mark the time as ambiguous for `reason`, and suggest the value `recorded_at`."""
        self.is_ambiguous = True
        self.notice = f"{reason}; for clock times, give --recorded-at {recorded_at}"


def read_start_times(paths: list[str], options: TimeOptions) -> list[StartTime]:
    """Call `find_start_times` with the headers of those of `paths` that exist."""
    frame_rate = FrameRate.from_fps(None)
    headers = [os.path.isfile(path) and read_header(VideoFile(path), frame_rate) for path in paths]
    return find_start_times(paths, [header or VideoHeader() for header in headers], options)


def find_start_times(
    paths: list[str], headers: Sequence[VideoHeader], options: TimeOptions
) -> list[StartTime]:
    """Return the start time of each of `paths`, whose containers have `headers`.

    The files of one camera are interpreted together, since one can settle what another leaves open.

    Raises:
        ValueError: `options.recorded_at` does not suit `paths`.
    """
    starts = [StartTime(parse_path(p), header) for p, header in zip(paths, headers, strict=True)]
    explicit_times, zone = options.read_explicit_times(paths), options.zone
    cameras = defaultdict[tuple[CameraKey, bool, bool], list[StartTime]](list)
    for start, time in zip(starts, explicit_times, strict=True):
        start.estimate = time
        cameras[start.camera_key, start.header.is_clip, time is not None].append(start)
    for (_, is_clip, is_explicit), camera_starts in cameras.items():
        # A clip's name has other times than its start.
        if options.recorded_at == CONTAINER_TIME or (is_clip and not is_explicit):
            for start in camera_starts:
                start.estimate = _get_timestamp_time(start.header) or _get_creation_time(start)
                if not (start.estimate or is_clip):
                    start.reject("the container has no time")
        elif not is_explicit:
            _read_path_times(camera_starts)
            for start in camera_starts:
                _apply_timestamp(start, zone)
        _convert_to_zone(camera_starts, zone)
    return starts


def align_start_times(
    starts: Sequence[StartTime], durations: Sequence[float], zone: tzinfo | None
) -> None:
    """Complete the `starts` of consecutive files with `durations`, so that they leave no gaps.

    A time moves by at most its resolution, so that errors in the durations do not accumulate. It
    stays if rounding cannot explain the difference, as when the files overlap.
    """
    if not any(start.estimate or start.notice for start in starts):
        _read_creation_times(starts, durations, zone)
    estimates = [start.estimate for start in starts]
    for index, (previous, start) in enumerate(pairwise(starts)):
        if not previous.time or start.is_ambiguous:
            continue
        seconds = previous.time.timestamp() + durations[index]
        if start.estimate and estimates[index + 1] != estimates[index]:  # else it is a directory's
            estimate = start.estimate.timestamp()
            if abs(seconds - estimate) > start.resolution + _MAX_ROUNDING_SECONDS:
                continue
            seconds = min(max(seconds, estimate - start.resolution), estimate + start.resolution)
        zone = (start.estimate or previous.time).tzinfo
        start.estimate = datetime.fromtimestamp(round(seconds, 3), zone)
    for start in (start for start in starts if not (start.estimate or start.notice)):
        if _UNRECOGNIZED_TIME.search(start.path.stem):
            start.reject("the number in the name is not a time in a known form")
        elif MASK in start.path.directory and not start.camera_key.stem:
            start.reject(_INCOMPLETE_TIME_REASON)


def _read_path_times(starts: list[StartTime]) -> None:
    """Set the estimates of one camera's `starts` from their paths."""
    files = [(start, start.path.time) for start in starts if start.path.time]
    if not files:
        path = starts[0].path
        if MASK in path.stem + path.directory * (not any(map(str.isalpha, path.stem))):
            for start in starts:
                start.reject(_INCOMPLETE_TIME_REASON)
        return
    orders = _find_date_orders(files)
    for start, path_time in files:
        readings = path_time.readings
        readings = {order: readings[order] for order in orders if order in readings} or readings
        start.estimate, start.resolution = next(iter(readings.values())), path_time.resolution
        if len(set(readings.values())) > 1:
            dates = " or ".join(f"{time:%Y-%m-%d}" for time in readings.values())
            patterns = " or ".join(f"'{path_time.format_pattern(order)}'" for order in readings)
            start.reject(
                f"the date may be {dates}", patterns if path_time.date_text else "with its pattern"
            )
    times = sorted(
        (_get_clock_seconds(start.estimate), start.header.duration, start.resolution)
        for start, _ in files
        if start.estimate
    )
    if _is_counter(times, all(time.may_be_counter for _, time in files)):
        for start, _ in files:
            start.estimate = None
            start.reject("the number in the name may be a counter instead of a time of day")
    elif _are_end_times(times):
        for start, _ in files:
            assert start.estimate
            start.estimate -= timedelta(seconds=start.header.duration)
            start.notice = start.notice or "the names have the times at which the files end"


def _find_date_orders(files: list[tuple[StartTime, PathTime]]) -> list[str]:
    """Return the orders of the date's fields that suit all of one camera's `files`."""
    orders = [o for o in files[0][1].readings if all(o in time.readings for _, time in files)]

    def has_midnight(order: str) -> bool:
        """Return whether, in `order`, a file starts within an hour of one from the day before."""
        times = sorted(
            (_get_clock_seconds(time.readings[order]), start.header.duration)
            for start, time in files
        )
        return any(
            first // 86400 != second // 86400 and second < first + duration + 3600
            for (first, duration), (second, _) in pairwise(times)
        )

    return list(filter(has_midnight, orders)) or orders


def _is_counter(times: list[tuple[float, float, float]], has_counter_form: bool) -> bool:
    """Return whether the (start, duration, resolution) `times` may be sequence numbers.

    They are if most step by one unit, which is much less than the duration. With
    `has_counter_form`, so are small ones, unless a step of several units matches a duration.
    """
    steps = [(second[0] - first[0], *first[1:]) for first, second in pairwise(times)]
    unit_step_count = sum(step == unit < duration / 3 for step, duration, unit in steps)
    return 2 * unit_step_count >= len(times) or (
        has_counter_form
        and all(start % 86400 < 3600 for start, _, _ in times)
        and not any(step > unit >= abs(step - duration) for step, duration, unit in steps)
    )


def _are_end_times(times: list[tuple[float, float, float]]) -> bool:
    """Return whether the (time, duration, resolution) `times` are the ends of consecutive files."""
    pairs = [
        (second - first, first_duration, second_duration)
        for (first, first_duration, resolution), (second, second_duration, _) in pairwise(times)
        if min(first_duration, second_duration) > 0
        and abs(first_duration - second_duration) > 2 * _MAX_ROUNDING_SECONDS * resolution
    ]
    matches = [pair for pair in pairs if abs(pair[0] - pair[2]) <= _MAX_ROUNDING_SECONDS]
    has_overlap = any(duration - step > _MAX_PRE_RECORD_SECONDS for step, duration, _ in matches)
    return 2 * len(matches) > len(pairs) and (has_overlap or len(matches) >= _MIN_END_TIME_PAIRS)


def _apply_timestamp(start: StartTime, zone: tzinfo | None) -> None:
    """Compare the estimate of `start` with its first timestamp, if that is a date and time."""
    if not (clock := _get_timestamp_time(start.header)):
        return
    seconds, text = _get_clock_seconds(clock), format_wall_clock_time(clock)
    if not (start.path.time and start.estimate):
        start.estimate, start.is_ambiguous, start.notice = clock, False, None
        if (
            not start.header.has_local_timestamps
            and clock.replace(tzinfo=zone).timestamp() != seconds
        ):
            reason = f"the timestamps start at {text}, which may be local time or UTC"
            start.reject(reason, f"{CONTAINER_TIME} if local, or else --time-zone UTC")
        return
    name_times = start.path.time.readings.values()
    name_time = min(name_times, key=lambda time: abs(_get_clock_seconds(time) - seconds))
    difference = abs(_get_clock_seconds(name_time) - seconds)
    remainder = (difference + _MAX_KEYFRAME_SECONDS) % _ZONE_STEP_SECONDS
    is_zone_offset = difference < _MAX_ZONE_OFFSET_SECONDS and remainder < 2 * _MAX_KEYFRAME_SECONDS
    if difference > 3600 and not is_zone_offset:
        start.reject(
            f"the name says {format_wall_clock_time(name_time)}, but the timestamps say {text}",
            f"with the pattern of the names, or --recorded-at {CONTAINER_TIME}",
        )
        return
    start.estimate, start.is_ambiguous, start.notice = name_time, False, None
    if start.header.has_local_timestamps and not name_time.tzinfo:
        is_utc = abs(name_time.replace(tzinfo=zone).timestamp() - seconds) < _MAX_KEYFRAME_SECONDS
        start.estimate, start.resolution = clock.replace(tzinfo=UTC) if is_utc else clock, 1


def _convert_to_zone(starts: list[StartTime], zone: tzinfo | None) -> None:
    """Express the estimates of one camera's `starts` in `zone`, or in this machine's for None.

    A time keeps its own UTC offset if that is not 0 and `zone` is None.
    """
    local_starts, clock_times = [], []
    for start in starts:
        if (time := start.estimate) and not time.tzinfo:
            local_starts.append(start)
            clock_times.append((time.replace(tzinfo=zone), start.header.duration))
        elif time and (zone or time.tzinfo == UTC):
            start.estimate = datetime.fromtimestamp(time.timestamp(), zone)
    for start, (time, notice) in zip(
        local_starts, resolve_daylight_saving(clock_times), strict=True
    ):
        start.estimate, start.notice = time, start.notice or notice


def _read_creation_times(
    starts: Sequence[StartTime], durations: Sequence[float], zone: tzinfo | None
) -> None:
    """Set the `starts` of consecutive files if their creation times advance with `durations`.

    An export or a transcode has the time at which it was made, and some recorders write the end.
    """
    times = [time.timestamp() for start in starts if (time := _get_creation_time(start))]
    if not times:
        return
    steps = [second - first for first, second in pairwise(times)]
    is_start, is_end = (
        len(times) == len(starts)
        and all(abs(a - b) <= _MAX_ROUNDING_SECONDS for a, b in zip(steps, expected, strict=True))
        for expected in (durations[:-1], durations[1:])
    )
    if is_start != is_end:
        for start, seconds, duration in zip(starts, times, durations, strict=True):
            start.estimate = datetime.fromtimestamp(seconds - duration * is_end, zone)
        return
    text = format_wall_clock_time(datetime.fromtimestamp(times[0], zone))
    starts[0].reject(
        f"the creation time, {text}, may be that of the start, the end or an export",
        f"with the start time, or --recorded-at {CONTAINER_TIME} if it is the start",
    )


def _get_timestamp_time(header: VideoHeader) -> datetime | None:
    """Return the first timestamp in `header` as a naive time, if it is a plausible one."""
    time = _convert_unix_time(header.first_timestamp)
    return time and time.replace(tzinfo=None)


def _get_creation_time(start: StartTime) -> datetime | None:
    return _convert_unix_time(start.header.creation_time)


def _convert_unix_time(seconds: float | None) -> datetime | None:
    is_valid = seconds is not None and int(seconds) in _VALID_UNIX_TIMES
    return datetime.fromtimestamp(seconds, UTC) if seconds and is_valid else None


def _get_clock_seconds(time: datetime) -> float:
    """Return what a clock shows at `time` as seconds, which ignore the UTC offset."""
    return time.replace(tzinfo=UTC).timestamp()
