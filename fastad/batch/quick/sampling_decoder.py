"""A decoder that repeats a GOP's keyframe in place of its other frames."""

from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, groupby
from typing import Any, NamedTuple, override

from fastad.batch.quick.gop_selection import GopSelector
from fastad.batch.quick.gops import Gop, MarkedPacket, split_gops
from fastad.preprocessing.pyramid import Pyramid
from fastad.video.decoder import DecoderOutput, VideoDecoder


class HeldKeyframe(NamedTuple):
    """The image of a frame that was not decoded.

    Attributes:
        pyramid: The preceding keyframe, or None if the frame is skipped.
        interval: The seconds from that keyframe to the next.
    """

    pyramid: Pyramid | None
    interval: float


class SamplingDecoder(VideoDecoder[Any]):
    """Outputs a `HeldKeyframe` for each frame of the GOPs that `selector` selects.

    Args:
        selector: Selects the GOPs.
        frame_duration: The stream's nominal frame duration, in seconds.
        *arguments: Passed to `VideoDecoder`.
    """

    def __init__(self, selector: GopSelector, frame_duration: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._selector, self._frame_duration = selector, frame_duration

    @override
    def _decode_packets(self, packets: Iterable[MarkedPacket]) -> Iterator[DecoderOutput | None]:
        gops = split_gops(self.media, packets, self._frame_duration)
        selections = ((gop, self._selector.select_keyframe(gop)) for gop in gops)
        held: HeldKeyframe | None = None
        # In an open GOP, the leading frames are displayed before the keyframe. They are decoded
        # only if both adjacent GOPs are, and otherwise repeat an adjacent keyframe.
        has_output = False
        for is_decoded, run in groupby(selections, lambda selection: selection[1] is None):
            if is_decoded:
                yield from self._decode_run((gop for gop, _ in run), held)
                held, has_output = None, True
                continue
            if has_output:
                self.reset()
            for gop, keyframe in run:
                previous, held = held, HeldKeyframe(keyframe, round(gop.seconds, 3))
                leading, following = _split_frames(gop)
                if has_output:  # otherwise a decoder drops them too
                    yield from _hold_keyframe(gop, leading, previous or held)
                yield from _hold_keyframe(gop, following, held)
                has_output = True

    def _decode_run(
        self, gops: Iterator[Gop], previous: HeldKeyframe | None
    ) -> Iterator[DecoderOutput | None]:
        """Decode consecutive `gops`, which follow the GOP of `previous` if that is not None."""
        first_gop = next(gops)
        leading = _split_frames(first_gop)[0] if previous else []
        if previous:
            yield from _hold_keyframe(first_gop, leading, previous)
        packets = chain.from_iterable(gop.marked_packets for gop in chain([first_gop], gops))
        outputs = super()._decode_packets(packets)
        if leading:
            outputs = dropwhile(lambda output: not (output and output.is_keyframe), outputs)
        yield from outputs


def _split_frames(gop: Gop) -> tuple[list[int], list[int]]:
    """Return the indexes of the packets displayed before the keyframe, and of the others."""
    indexes, timestamps = list(range(len(gop.timestamps))), gop.timestamps
    if not gop.media.stream.cctx.has_b_frames or None in timestamps:
        return [], indexes
    indexes.sort(key=lambda index: timestamps[index] or 0)
    return indexes[: indexes.index(0)], indexes[indexes.index(0) :]


def _hold_keyframe(gop: Gop, indexes: list[int], held: HeldKeyframe) -> Iterator[DecoderOutput]:
    """Yield `held` for the packets of `gop` at `indexes`."""
    skipped = held._replace(pyramid=None)
    for index in indexes:
        packet, skip_pts = gop.marked_packets[index]
        yield DecoderOutput(
            held if skip_pts is None else skipped,
            gop.timestamps[index],
            packet.duration or 0,
            is_keyframe=not index,
        )
