from collections.abc import Buffer, Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from av import Packet, VideoCodecContext, VideoFrame
from numpy import ndarray

MAX_REORDER_DEPTH: int
MAX_STEP_RATIO: float

class Burst[Item]:
    items: list[Item]
    previous_pts: int | None
    first_pts: int | None
    last_pts: int | None
    next_pts: int | None

class DecoderOutput[Image]:
    image: Image | None
    pts: int | None
    duration: int
    is_corrupt: bool
    lost_frame_count: int
    is_keyframe: bool
    follows_corrupt_gop: bool
    is_smoothed: bool
    def __init__(
        self,
        image: Image | None,
        pts: int | None,
        duration: int = 0,
        is_corrupt: bool = False,
        lost_frame_count: int = 0,
        is_keyframe: bool = False,
        follows_corrupt_gop: bool = False,
    ) -> None: ...

class FrameResampler:
    def __init__(self, frame_interval: float) -> None: ...
    def push(self, time: float, pyramid: ndarray | None) -> list[tuple[float, ndarray]]: ...

class PacketDecoder[Image]:
    silent_detector: Any
    def __init__(
        self, media: Any, context: VideoCodecContext, convert_frame: Callable[[VideoFrame], Image]
    ) -> None: ...
    def reset(self) -> None: ...
    def decode(
        self, packets: Iterable[tuple[Packet, int | None]]
    ) -> Iterator[DecoderOutput[Image] | None]: ...

class StreamClock:
    frame_duration: float
    pts_offset_seconds: float
    time: float | None
    def __init__(
        self, time_base: Fraction, origin_pts: int | None, nominal_frame_duration: float
    ) -> None: ...
    def reset_origin(self) -> None: ...
    def advance(self, pts: int | None) -> float: ...
    def pts_to_seconds(self, pts: int) -> float: ...

def can_skip_frame(
    previous_time: float, time: float, next_time: float, frame_interval: float
) -> bool: ...
def flag_timestamp_outliers[Item](
    items: Iterable[Item], get_timestamp: Callable[[Item], int | None], time_base: Fraction
) -> Iterator[tuple[Item, bool]]: ...
def get_lost_frame_count(packet: Packet) -> int: ...
def mark_skippable_packets(
    packets: Iterator[Packet],
    media: Any,
    clock: StreamClock,
    can_skip: Callable[[float, float, float], bool],
    skip_count: int,
) -> Iterator[tuple[Packet, int | None]]: ...
def is_intact_frame(data: Buffer, is_h264: bool) -> bool: ...
def parse_nal_headers(data: Buffer) -> bytes: ...
def split_bursts[Item](
    items: Iterable[Item],
    get_pts: Callable[[Item], int | None],
    max_pts_delta: int,
    max_frame_count: int,
) -> Iterator[Burst[Item]]: ...
