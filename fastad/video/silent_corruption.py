"""Detecting corruption that the HEVC decoder does not report, at the keyframe that ends it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import av
import numpy as np

from fastad.video.hevc import decode_exactly, is_keyframe_corrupt

_HISTORY_FRAME_COUNT = 24
_STATIC_FRAME_COUNT = 4
_MAX_GOP_PACKET_COUNT = 2000
_MOTION_RADIUS_CELLS = 2
_MIN_JUMP_GRAY_LEVELS = 9  # clean real footage stays under 6


@dataclass
class _Keyframe[Image]:
    """A keyframe's packet, and the result of comparing the frames around it.

    Attributes:
        packet: The encoded keyframe.
        extradata: The parameter sets of its stream.
        last_earlier_pts: The highest PTS before it in decoding order. Frames with a higher PTS may
            be predicted from this keyframe.
        image: The first transformed frame at or after it.
        has_jump: Whether a static region changes abruptly at it. True until it is compared.
        later_packets: The rest of its GOP, if that is decoded without the loop filter.
    """

    packet: av.Packet
    extradata: bytes | None
    last_earlier_pts: int
    image: Image | None = None
    has_jump: bool = True
    later_packets: list[av.Packet] = field(default_factory=list)

    @cached_property
    def is_corrupt(self) -> bool:
        """Whether the bitstream check fails. It decodes the keyframe up to three times."""
        return is_keyframe_corrupt(bytes(self.packet), self.extradata)


class SilentCorruptionDetector[Image]:
    """Detects corrupt groups of pictures (GOPs) from a decoder's input packets and output frames.

    An error propagates to the end of its GOP. At the next keyframe, a static region then reverts to
    its value in the previous keyframe, unless that keyframe was itself corrupt.

    Args:
        extradata: The parameter sets of the HEVC stream.
        get_thumbnail: `FrameTransform.get_thumbnail`. It is called only around keyframes.
        convert_frame: The transform of a decoded frame, if the loop filter is skipped. The drift
            from that also ends at a keyframe, so a suspect GOP is then decoded again exactly.
    """

    def __init__(
        self,
        extradata: bytes | None,
        get_thumbnail: Callable[[Image], np.ndarray],
        convert_frame: Callable[[av.VideoFrame], Image] | None = None,
    ) -> None:
        self._convert_frame = convert_frame
        self._gop_packets: list[av.Packet] | None = None  # of the latest keyframe packet
        self._extradata, self._get_thumbnail = extradata, get_thumbnail
        self._pending_keyframes: dict[int | None, _Keyframe[Image]] = {}  # by PTS, until decoded
        self._history = deque[tuple[int, Image]](maxlen=_HISTORY_FRAME_COUNT)
        self._previous_keyframe: _Keyframe[Image] | None = None
        self._current_keyframe: _Keyframe[Image] | None = None
        self._max_pts, self._frames_since_keyframe = -(2**63), 0

    def add_packet(self, packet: av.Packet) -> None:
        """Register `packet` before it is decoded."""
        if (pts := packet.pts) is None:
            return
        if packet.is_keyframe:
            if len(self._pending_keyframes) > _HISTORY_FRAME_COUNT:  # none produced a frame
                self._pending_keyframes.clear()
            keyframe = _Keyframe[Image](packet, self._extradata, self._max_pts)
            self._pending_keyframes[pts], self._max_pts = keyframe, pts
            self._gop_packets = keyframe.later_packets if self._convert_frame else None
            return
        self._max_pts = max(self._max_pts, pts)
        if self._gop_packets is not None and len(self._gop_packets) < _MAX_GOP_PACKET_COUNT:
            self._gop_packets.append(packet)

    def add_frame(self, pts: int | None, image: Image | None) -> bool:
        """Register a decoded frame, and return whether it shows that the previous GOP is corrupt.

        Args:
            pts: The frame's PTS.
            image: The transformed frame, or None if it is skipped or known corrupt.
        """
        if keyframe := self._pending_keyframes.pop(pts, None):
            self._previous_keyframe = self._current_keyframe
            self._current_keyframe = keyframe
            self._frames_since_keyframe = 0
        if image is None or pts is None:
            return False
        self._history.append((pts, image))
        self._frames_since_keyframe += 1
        if self._current_keyframe and self._frames_since_keyframe == 1:
            self._current_keyframe.image = image
        elif (
            self._current_keyframe and self._previous_keyframe and self._frames_since_keyframe == 2
        ):
            return self._is_previous_gop_corrupt(self._previous_keyframe, self._current_keyframe)
        return False

    def is_last_gop_corrupt(self) -> bool:
        """Return whether the last keyframe is corrupt, which is all that can be checked there."""
        last, previous = self._current_keyframe, self._previous_keyframe
        return bool(
            last and previous and last.has_jump and _is_corrupt_unlike_control(last, previous)
        )

    def _is_previous_gop_corrupt(
        self, previous: _Keyframe[Image], current: _Keyframe[Image]
    ) -> bool:
        """Compare the frames around `current` with `previous`, and set `current.has_jump`."""
        *history, (_, first_image), (_, second_image) = self._history
        gop_frames = [(pts, image) for pts, image in history if pts <= current.last_earlier_pts]
        if len(gop_frames) < _STATIC_FRAME_COUNT or previous.image is None:
            current.has_jump = False
            return False
        last_frames = [gop_frames[index] for index in (-_STATIC_FRAME_COUNT, -2, -1)]
        exact_images = dict[int | None, Image]()
        other_images = previous.image, first_image, second_image
        step_count = len(history) - len(gop_frames) + 1

        def measure_jumps() -> tuple[bool, ...]:
            """Return whether a static region jumps, and whether it reverts to `previous`."""
            last_images = (exact_images.get(pts, image) for pts, image in last_frames)
            fourth_last, second_last, last, reference, first, second = (
                self._get_thumbnail(image).astype(np.int32)
                for image in (*last_images, *other_images)
            )
            motion = _dilate(np.maximum(abs(last - second_last), abs(second - first)))
            # Recorders repeat frames, so neighboring frames alone can hide motion.
            slow_motion = _dilate(abs(last - fourth_last))
            jump = abs(first - last) - 2 * slow_motion - (step_count + 1) * motion
            reversion = jump - 2 * abs(first - reference)
            return tuple(bool(a.max() >= _MIN_JUMP_GRAY_LEVELS) for a in (jump, reversion))

        current.has_jump, has_reverted = measure_jumps()
        if has_reverted and self._convert_frame:
            for frame in decode_exactly(
                [previous.packet, *previous.later_packets], self._extradata
            ):
                if any(frame.pts == pts for pts, _ in last_frames):
                    exact_images[frame.pts] = self._convert_frame(frame)
            current.has_jump, has_reverted = measure_jumps()
        return has_reverted or (
            current.has_jump and previous.has_jump and _is_corrupt_unlike_control(previous, current)
        )


def _is_corrupt_unlike_control(keyframe: _Keyframe, control: _Keyframe) -> bool:
    """Return whether `keyframe` fails the bitstream check and `control` passes it.

    If an encoder pads its slices, every keyframe fails the check.
    """
    return keyframe.is_corrupt and not control.is_corrupt


def _dilate(cells: np.ndarray) -> np.ndarray:
    """Return the maximum filter of the 2-D array `cells`, with radius `_MOTION_RADIUS_CELLS`."""
    for _ in range(2):  # once per axis
        dilated = cells.copy()
        for shift in range(1, _MOTION_RADIUS_CELLS + 1):
            pairs = (dilated[shift:], cells[:-shift]), (dilated[:-shift], cells[shift:])
            for target, neighbors in pairs:
                np.maximum(target, neighbors, out=target)
        cells = dilated.T
    return cells
