"""Training on a pipe, which can be read only once."""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple, override

import numpy as np

from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.errors import InputError, get_error_message
from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.scoring.scene_cuts import compute_frame_differences
from fastad.sources.base import ReadOptions, Source
from fastad.sources.frame_spool import (
    SpooledSource,
    SpoolError,
    SpoolFile,
    SpoolWriter,
    open_spool_file,
)
from fastad.training.trainer import Trainer
from fastad.utils.timecodes import format_timecode
from fastad.utils.worker_pool import count_usable_cores
from fastad.video.decode_options import EXACT_DECODE
from fastad.video.frames import DecodedFrame, FrameRate, FrameTransform, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog


class SpooledPipe(NamedTuple):
    """A pipe whose start is in a spool.

    Attributes:
        head: The spooled frames.
        packet_index: Their index, whose activity is the difference between frames.
        trainer: The training settings, with the region of interest that the frames have.
        replay_source: All frames of the pipe, for one scan.
    """

    head: SpooledSource
    packet_index: PacketIndex
    trainer: Trainer
    replay_source: Source


@dataclass(eq=False)
class _SerialReplay(Source):
    """Reads `head` and then `remaining_frames`, which update `read_log`, in this process."""

    name: str
    head: SpooledSource
    remaining_frames: Iterator[SourceFrame[Pyramid]]
    read_log: ReadLog

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        return self.head.index_packets(frame_rate)

    @override
    def read_frames(
        self,
        read_options: ReadOptions[Any],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Any]]:
        try:
            yield from self.head.read_frames(read_options, ReadLog())
            yield from self.remaining_frames
        finally:
            read_log.extend(self.read_log)


class _LazyPyramidBuilder(FrameTransform[Pyramid]):
    """Builds pyramids for the regions of `trainer`, which it resolves at the first frame."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._builder = trainer, TiledPyramidBuilder(trainer.roi)
        self.get_thumbnail = self._builder.get_thumbnail

    @override
    def __call__(self, decoded_frame: DecodedFrame) -> Pyramid:
        if self.trainer.regions:
            roi = self.trainer.resolve_roi(decoded_frame.display_size)
            self.trainer, self._builder = self.trainer.with_roi(roi), TiledPyramidBuilder(roi)
            # The decoder was opened before the crop, which limits its shortcuts, was known.
            self.trainer.decode_options = EXACT_DECODE
        return self._builder(decoded_frame)


def spool_pipe(
    source: Source, trainer: Trainer, spool_file: SpoolFile | None, exit_stack: ExitStack
) -> SpooledPipe:
    """Decode `source` into a spool, until it ends or the spool is full.

    No frame is skipped, since the frame rate is not known in advance.

    Args:
        source: The pipe.
        trainer: The training settings.
        spool_file: The spool that the workers share. If it is None or in use, another is created.
        exit_stack: Closes the pipe, and that other spool.

    Raises:
        InputError: `source` is unreadable, or no temporary file can be created.
    """
    builder, read_log = _LazyPyramidBuilder(trainer), ReadLog()
    read_options = ReadOptions(
        trainer.frame_rate,
        trainer.roi,
        EXACT_DECODE if trainer.regions else trainer.decode_options,
        thread_count=count_usable_cores(),
        create_transform=lambda roi: builder,
    )
    frames = exit_stack.enter_context(closing(source.read_frames(read_options, read_log)))
    activity = list[int]()
    remaining_frames: Iterator[SourceFrame[Pyramid]] | None = None
    previous_pyramid = None
    frames_in_order = chain(list(islice(frames, 1)), frames)  # a missing file is reported first
    shared_file = spool_file if spool_file and spool_file.is_empty else None
    try:
        spool_file = shared_file or exit_stack.enter_context(open_spool_file())
    except OSError as error:
        cause = f"training on a pipe needs a temporary file: {get_error_message(error)}"
        raise InputError(source.name, f"{cause}; set TMPDIR, or pass --model") from error
    writer = SpoolWriter(spool_file, trainer.roi.pyramid_pixel_count)
    for frame in frames_in_order:
        try:
            writer.push(*frame)
        except SpoolError:
            remaining_frames = chain([frame], frames)
            message = (
                f"the model was trained on the footage before {format_timecode(frame.time)}, "
                "which is all of this pipe that fits in a temporary file"
            )
            read_log.add_diagnostic(Diagnostic(DiagnosticCode.SMALL_TRAINING_SET, message))
            break
        change = 0  # substitutes for the size of the frame's packet
        if previous_pyramid and frame.image:
            pyramids = np.array([previous_pyramid.pixels, frame.image.pixels])
            change = compute_frame_differences(pyramids)["change"][1]
        activity.append(change)
        previous_pyramid = frame.image
    head = writer.finish(source, read_log, 0.0)
    packet_index = replace(
        head.index_packets(trainer.frame_rate), activity=np.array(activity, np.uint32)
    )
    replay_source: Source = head
    if remaining_frames or not shared_file:
        replay_source = _SerialReplay(source.name, head, remaining_frames or iter(()), read_log)
    return SpooledPipe(head, packet_index, builder.trainer, replay_source)
