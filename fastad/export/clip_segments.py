"""The per-file segments from which a clip's video and audio packets are read."""

from fractions import Fraction
from typing import NamedTuple

from fastad.sources.concatenated import ConcatenatedSource, select_segments
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import VideoSegment
from fastad.utils.timecodes import TimeRange
from fastad.video.media_stream import MediaStream
from fastad.video.packet_index import SeekPoint


class ClipSegment(NamedTuple):
    """The part of a clip that lies in one file.

    All times are in seconds on the timeline of the clip's `VideoSegment`.

    Attributes:
        video_file: The file.
        time_range: The range to read from it.
        seek_point: The last keyframe at or before the start of `time_range`.
        offset: Time of the file's first frame.
    """

    video_file: VideoFile
    time_range: TimeRange
    seek_point: SeekPoint
    offset: float

    def get_timestamp_origin(self, media: MediaStream) -> Fraction:
        """Return the timestamp in `media`, in seconds, that corresponds to timeline time 0."""
        origin = (media.origin_pts or 0) * media.time_base - Fraction(
            self.seek_point.pts_offset_microseconds, 10**6
        )
        return origin - Fraction(round(self.offset * 10**6), 10**6)


def list_clip_segments(video_segment: VideoSegment) -> list[ClipSegment]:
    """Split `video_segment` by video file, in order. Other kinds of source give no segments."""
    offsets = [0.0]
    if isinstance(video_segment.source, ConcatenatedSource):
        offsets = [
            file_segment.offset
            for file_segment in select_segments(
                video_segment.source.segments, video_segment.time_range
            )
        ]
    return [
        ClipSegment(
            file_segment.source,
            file_segment.time_range.shift(offset),
            file_segment.seek_point,
            offset,
        )
        for file_segment, offset in zip(video_segment.split_by_file(), offsets, strict=True)
        if isinstance(file_segment.source, VideoFile)
    ]
