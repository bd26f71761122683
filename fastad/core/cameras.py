"""The identity and the name of the camera that each file comes from."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import filterfalse, pairwise, takewhile, zip_longest
from typing import NamedTuple

from fastad.core.recording import Camera, compute_id
from fastad.utils.path_times import MASK, ParsedPath, parse_path
from fastad.utils.text import deduplicate_names, get_natural_sort_key
from fastad.utils.timecodes import TimeRange

SAME_RECORDING_SECONDS = 1.0  # identical files whose starts are this far apart are distinct
# Camera IDs are stored in results and indexes: a change to these patterns needs a migration.
_CHANNEL = re.compile(
    r"(?<![a-z])(?:ch|cam|camera|channel)[-_ ]?\d{1,5}(?!\d)|(?:\d{1,3}\.){3}\d{1,3}", re.IGNORECASE
)
_SEQUENCE_NUMBER = re.compile(
    rf"(?i)(?P<channel>{_CHANNEL.pattern})"
    r"|(?:(?<!\d)0\d{2,}|(?<![a-z])(?:part|seg|segment|chunk|clip)[-_ ]?\d+)(?=\D*$)"
)
_PER_FILE_TEXTS = [  # in a masked path; the first group stays
    re.compile(regex.replace("#", MASK))
    for regex in (
        r"(#)(?i: - copy| copy)?(?: ?\(\d+\))?$",  # a second download, or a copy
        r"(/dav/#)(?:/\d+)+(?=/#\[)",  # Dahua: location on the recorder's disk
        r"(#)\[\w\]\[\w*@\w*\]\[\d+\]$",  # Dahua: trigger flags
        r"(/Rec[MS])\w\w_(?:DST)?#[^/]*$",  # Reolink: version, flags and size
        r"(/#)(?:/\d\d/#)?_[\dA-F]{4}(?=_[\dA-F]{12}/)",  # Axis: first hour and ID of a recording
        r"(_[\dA-F]{12}/#+/#)_[\dA-F]{4}$",  # Axis: block ID
        r"(/#)(?:/\d+/|_)\d+-video(?:\.\w+)?$",  # ZoneMinder: event ID
        r"(/)\d\dM\d\dS_(?=#$)",  # Xiaomi: minute and second, before the Unix time
        r"(/)(?i:[ap]|(?:md)?alarm|schedule)[-_]?(?=#$)",  # Foscam and others: trigger
        r"([^/]_#-#_)[a-z\d]{6}$",  # Frigate: export ID
        r"([^/][-_ .]#[-_#]*|#_tp|#-)\d{5,}$",  # Hikvision, Tapo, MediaMTX: counter or fraction
        r"(#-#)-\d+$",  # Synology: counter
        r"(_)S#_?E#$",  # Uniview: start and end
    )
]
# Words that say nothing about the camera, at either end of a name or as all of it.
_RECORDER_WORDS = re.compile(r"(?i)^(?:nvr|xvr|dvr|hcvr)_(?=ch\d)|(?<=\d)_main$")
_GENERIC_NAME = re.compile(
    r"(?i)(?:rec[ms]?|record(?:ing)?|mp4record|mijia_record_video|vid(?:eo)?|clip|seg(?:ment)?"
    r"|part|chunk|out(?:put)?|event|dav|hiv|tp)s?|"
)
_SEPARATORS = "-_.,@~ "


class CameraKey(NamedTuple):
    """What the paths of one camera's files have in common.

    Attributes:
        directories: The components of the absolute directory, without dates and times.
        stem: The file name without its suffix, times and sequence number.
        stream: 0-based index among the file's video streams.
        has_time: Whether the path has a date and a time of day.
    """

    directories: tuple[str, ...]
    stem: str
    stream: int
    has_time: bool

    @classmethod
    def from_path(cls, path: ParsedPath, stream: int = 0) -> CameraKey:
        """Return the key of video stream `stream` of the file at `path`."""
        text = f"{path.directory}/{path.stem}"
        for pattern in _PER_FILE_TEXTS:
            text = pattern.sub(r"\1", text)
        *directories, stem = text.split("/")
        if not path.time:
            stem = _SEQUENCE_NUMBER.sub(lambda match: match["channel"] or MASK, stem)
        elif _CHANNEL.search(stem.partition(MASK)[0]):  # then a last number is not the channel
            stem = re.sub(rf"{MASK}[-_]\d+$", MASK, stem)
        names = tuple(filter(None, map(_remove_masks, directories)))
        return cls(names, _remove_masks(stem), stream, path.time is not None)

    @property
    def channels(self) -> list[str]:
        """The channel numbers and IP addresses in the path, which differ only between cameras."""
        # In cam_1.mp4, the number may as well count segments.
        stem = self.stem if self.has_time else re.sub(r"[-_ ]\d+$", "", self.stem)
        return _CHANNEL.findall("/".join([*self.directories, stem]).lower())


@dataclass(eq=False)
class CameraFile:
    """One video stream of a file, with the evidence that relates it to others.

    Attributes:
        key: The camera that its path suggests.
        frame_size: Its (width, height) in pixels, if known.
        view: A value that the files of one view share, or None if the view is unknown.
        time_range: Its extent in Unix time, if known.
        previous: The file that it continues without a gap, if any.
    """

    key: CameraKey
    frame_size: tuple[int, ...] | None = None
    view: Hashable = None
    time_range: TimeRange | None = None
    previous: CameraFile | None = None


def identify_camera(path: str, stream: int = 0) -> Camera:
    """Return the camera of video stream `stream` of the file at `path`, by that path alone."""
    return identify_cameras([CameraFile(CameraKey.from_path(parse_path(path), stream))])[0]


def is_same_recording(
    path: str, start: datetime | None, other_path: str, other_start: datetime | None
) -> bool:
    """Return whether two files with identical bytes are one recording, like a file and its backup.

    They are distinct if both have a start time, and their times or their cameras' names differ.
    """
    return not (start and other_start) or (
        abs(start.timestamp() - other_start.timestamp()) < SAME_RECORDING_SECONDS
        and identify_camera(path).name == identify_camera(other_path).name
    )


def identify_cameras(files: Sequence[CameraFile]) -> list[Camera]:
    """Return the camera of each of `files`, with its `id` and a `name` that no other one has.

    Files with equal keys are one camera, and so are consecutive files, and files of one view whose
    names do not identify a camera.
    """
    series = _split_series(files)
    parents = {file: members[0] for members in series.values() for file in members}

    def find_root(file: CameraFile) -> CameraFile:
        while (parent := parents[file]) is not file:
            parents[file], file = parents[parent], parent
        return file

    pairs = [(file.previous, file) for file in files if file.previous]
    for first, second in pairs + _pair_by_view(files):
        parents[find_root(second)] = find_root(first)
    labels_by_root = defaultdict[CameraFile, list[str]](list)
    for label in sorted(series, key=get_natural_sort_key):
        labels_by_root[find_root(series[label][0])].append(label)
    groups = [[series[label][0].key for label in labels] for labels in labels_by_root.values()]
    names = qualify_names(list(map(_get_name, groups)), [keys[0].directories for keys in groups])
    cameras = {
        root: Camera(compute_id(os.fsencode(labels[0])), name=name)
        for (root, labels), name in zip(labels_by_root.items(), names, strict=True)
    }
    return [cameras[find_root(file)] for file in files]


def qualify_names(names: Sequence[str], directories: Sequence[tuple[str, ...]]) -> list[str]:
    """Return the camera `names` made distinct by the innermost of their `directories` that differ.

    Two cameras "ch01" become "north/ch01" and "south/ch01", or else "ch01" and "ch01 (2)".
    """
    indexes_by_name, qualified_names = defaultdict[str, list[int]](list), list(names)
    for index, name in enumerate(names):
        indexes_by_name[name].append(index)
    for name, indexes in indexes_by_name.items():
        paths: list[tuple[str, ...]] = [(name,)] * len(indexes)
        for column in zip_longest(*(directories[i][::-1] for i in indexes), fillvalue=""):
            longer_paths = [(part, *path) for part, path in zip(column, paths, strict=True)]
            paths = longer_paths if len(set(longer_paths)) > len(set(paths)) else paths
        for index, path in zip(indexes, paths, strict=True):
            qualified_names[index] = "/".join(filter(None, path))
    return deduplicate_names(qualified_names)


def _remove_masks(text: str) -> str:
    if MASK not in text:
        return text
    return "_".join(filter(None, (part.strip(_SEPARATORS) for part in text.split(MASK))))


def _split_series(files: Sequence[CameraFile]) -> dict[str, list[CameraFile]]:
    """Group `files` by key, and by frame size unless they have a time and a name.

    Each group's label is the text whose hash is its camera ID.
    """
    series, first_sizes = defaultdict[str, list[CameraFile]](list), dict[CameraKey, object]()
    for file in files:
        key, size = file.key, file.frame_size
        label = "/".join([*key.directories, key.stem, f"{key.stream} {key.has_time}"])
        if size and not (key.has_time and key.stem) and first_sizes.setdefault(key, size) != size:
            label += f"/{size}"
        series[label].append(file)
    return series


def _pair_by_view(files: Sequence[CameraFile]) -> list[tuple[CameraFile, CameraFile]]:
    """Return pairs that link files of one view, unless they are simultaneous.

    In one directory, their names must have no time, or be unique and differ only in digits, as with
    an event number. In several directories, they must have a time and the same name.
    """
    key_counts = Counter(file.key for file in files)
    pools = defaultdict[object, list[CameraFile]](list)
    for file in (file for file in files if file.view is not None):
        key, has_clock = file.key, file.time_range is not None
        if key.has_time and key.stem and has_clock:
            pools[key.stem, key.stream, file.view, *key.channels].append(file)
        if not key.has_time or key_counts[key] == 1:
            # A file without a clock would deny the clocks of the others to their timeline.
            stem = re.sub(r"\d+", "0", key.stem) if key.has_time else None
            pools[key.directories, stem, key.stream, file.view, has_clock, *key.channels].append(
                file
            )
    pairs = list[tuple[CameraFile, CameraFile]]()
    for pool in pools.values():
        ranges = sorted((file.time_range, file.key) for file in pool if file.time_range)
        if all(
            first_key == second_key or second.start >= (first.start + first.end) / 2
            for (first, first_key), (second, second_key) in pairwise(ranges)
        ):
            pairs += pairwise(pool)
    return pairs


def _get_name(keys: Sequence[CameraKey]) -> str:
    """Return the words that start all stems of `keys`, or else the name of a directory."""
    token_lists = (re.findall(r"(?s)[^\W\d_]+|\d+|.", key.stem) for key in keys)
    columns = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*token_lists, strict=False))
    stem, first = "".join(tokens[0] for tokens in columns).rstrip(_SEPARATORS), keys[0]
    names = [_RECORDER_WORDS.sub("", stem), *reversed(first.directories)]
    name = next(filterfalse(_GENERIC_NAME.fullmatch, names), stem or "camera")
    return name + f" (track {first.stream + 1})" * (first.stream > 0)
