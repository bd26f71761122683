"""Scanning a video for tracks, and embedding their samples."""

from collections.abc import Callable

from fastad.batch.scans import scan_sources
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.model import Model
from fastad.recognition.bags import create_track_bag
from fastad.recognition.embedding import embed_crops, list_crops
from fastad.recognition.protocol import TrackBag, TrackEncoder
from fastad.recognition.sampler import TrackSampler
from fastad.sources.base import Source
from fastad.video.frames import FrameRate

__all__ = ["extract_track_bag"]


def extract_track_bag(
    source: Source,
    model: Model,
    encoder: TrackEncoder,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> TrackBag:
    """Scan `source` with `model` in this thread, and return the samples of all its tracks.

    `on_progress` receives the fraction of the crops that `encoder` has embedded.

    Raises:
        InputError: `source` is unreadable, or a disk or network error interrupted reading.
    """
    frame_rate = FrameRate.from_fps(None, 1 / model.interval)
    (scan,) = scan_sources(
        [source],
        lambda source: (source, model),
        frame_rate,
        ExecutionContext(),
        object_start_times={source: None},
    )
    if isinstance(scan, InputError):
        raise scan
    if scan.read_log.is_interrupted:
        raise InputError(source.name, str(scan.read_log.error_message))
    samples = TrackSampler().push(scan.frames)
    embed_crops(source, frame_rate, list_crops(samples), encoder, on_progress)
    bag = create_track_bag(samples, scan.frames, encoder.dimension)
    return bag._replace(error=scan.read_log.error_message)
