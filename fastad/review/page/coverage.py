"""What a report says about the footage that was and was not scanned."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastad.core.quick_coverage import format_guarantee_limit
from fastad.core.result import Result
from fastad.core.timeline_text import describe_missing_footage, describe_unscanned_footage
from fastad.core.timelines import Timeline
from fastad.utils.clock_text import ClockFormatter, describe_clock_ranges
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import format_duration, format_time_ranges, format_timecode


class CameraCoverage(NamedTuple):
    """The coverage of one camera, or of the inputs that belong to none.

    Attributes:
        name: Display name.
        paths: The paths of its inputs.
        summary: A sentence on what was scanned.
        warnings: Sentences on the missing and unscanned time.
        incomplete_files: (path, phrases on its unscanned parts) of each input that has any.
        notices: The paths that each notice is about.
    """

    name: str
    paths: list[str]
    summary: str
    warnings: list[str]
    incomplete_files: list[tuple[str, list[str]]]
    notices: dict[str, list[str]]


def describe_cameras(results: list[Result], cameras: list[Timeline]) -> list[CameraCoverage]:
    """Return the coverage of each of `cameras` that is not live, and of the other `results`."""
    rows, assigned_results = [], set[Result]()
    for camera in cameras:
        camera_results = [*camera.offsets, *camera.failed_results]
        assigned_results.update(camera_results)
        if not camera.is_live:
            warnings = describe_missing_footage(camera) + describe_unscanned_footage(camera)
            rows.append(_describe_files(camera.name, camera_results, _summarize(camera), warnings))
    if other_results := [r for r in results if r not in assigned_results and not r.alert]:
        rows.append(_describe_files("Unreadable", other_results, "Nothing was scanned.", []))
    return rows


def _summarize(camera: Timeline) -> str:
    ranges = camera.scanned_ranges
    text = f"Scanned {format_duration(sum_durations(ranges))}"
    if camera.epoch is None or not ranges:
        return f"{text}."
    times = camera.get_time(ranges[0].start), camera.get_time(round(ranges[-1].end))
    return f"{text}, from {ClockFormatter(times, always_date=True).format_range(*times)}."


def _describe_files(
    name: str, results: list[Result], summary: str, warnings: list[str]
) -> CameraCoverage:
    notices = defaultdict[str, list[str]](list)
    for result in results:
        for notice in result.notices:
            notices[notice].append(result.path)
    # The files of a quick scan come last, so that they do not crowd out the damaged ones.
    results = sorted(results, key=lambda result: result.complete)
    incomplete_files = [(r.path, phrases) for r in results if (phrases := _describe_unscanned(r))]
    return CameraCoverage(
        name, [r.path for r in results], summary, warnings, incomplete_files, notices
    )


def _describe_unscanned(result: Result) -> list[str]:
    """Return a phrase for each part of `result` that was not scanned."""
    clock, time_range = result.recording.clock, result.scan.time_range

    def format_time(seconds: float) -> str:
        return f"{clock.get_time(seconds):%H:%M:%S}" if clock else format_timecode(seconds)

    def format_ranges(ranges: Sequence[tuple[float, float]]) -> str:
        if not clock:
            return format_time_ranges(ranges)
        return describe_clock_ranges([(clock.get_time(a), clock.get_time(b)) for a, b in ranges])

    phrases = [result.error] if result.error else []
    if result.gaps:
        phrases.append(f"no readable frames from {format_ranges(result.gaps)}")
    if result.quick and (ranges := result.quick.sampled_ranges):
        phrases.append(
            f"only keyframes were decoded from {format_ranges([r[:2] for r in ranges])}"
            f": {format_guarantee_limit(result.quick.guarantee)}"
        )
    if time_range.start > 0:
        phrases.append(f"all before {format_time(time_range.start)} was left out")
    if time_range.end < result.scanned_range.end + 1:
        phrases.append(f"all after {format_time(time_range.end)} was left out")
    return phrases
