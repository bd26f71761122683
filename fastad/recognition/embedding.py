"""Embedding of the crops of a recorded file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched

import numpy as np

from fastad.recognition.crops import Crop, read_crop_images
from fastad.recognition.protocol import SampleBatch, TrackEncoder
from fastad.recognition.sampler import TrackSample
from fastad.sources.base import Source
from fastad.video.frames import FrameRate


def embed_crop_images(
    images: Mapping[Crop, np.ndarray], encoder: TrackEncoder, with_descriptors: bool
) -> np.ndarray:
    """Return the embeddings of `images`. If `with_descriptors`, set each crop's `descriptor`."""
    if not with_descriptors:
        return encoder.embed_images([*images.values()])
    embeddings, descriptors = encoder.describe_images([*images.values()])
    for crop, descriptor in zip(images, descriptors, strict=True):
        crop.descriptor = descriptor
    return embeddings


def embed_crops(
    source: Source,
    frame_rate: FrameRate,
    crops: Sequence[Crop],
    encoder: TrackEncoder,
    on_progress: Callable[[float], None] = lambda fraction: None,
    *,
    offset_seconds: float = 0.0,
    with_descriptors: bool = False,
) -> None:
    """Set the `embedding` of each of `crops`, and report the fraction that is done.

    `source` starts at `offset_seconds` in the time of `crops`.

    Raises:
        InputError: `source` cannot be read again.
    """
    images = read_crop_images(source, frame_rate, crops, offset_seconds=offset_seconds)
    done_count = 0
    for batch in batched(images, encoder.batch_size, strict=False):
        embeddings = embed_crop_images(dict(batch), encoder, with_descriptors)
        for (crop, _), embedding in zip(batch, embeddings, strict=True):
            crop.embedding = embedding
        on_progress((done_count := done_count + len(batch)) / len(crops))


def list_crops(samples: Iterable[TrackSample]) -> list[Crop]:
    """Return the distinct crops of `samples`, in order of first use."""
    return list(dict.fromkeys(sample.crop for sample in samples))


def create_sample_batch(samples: Sequence[TrackSample], first_track_key: int = 0) -> SampleBatch:
    """Return the columns of one or more `samples`, whose crops have embeddings.

    A track's key is `first_track_key` plus its number.
    """
    crop_indexes = {crop: index for index, crop in enumerate(list_crops(samples))}
    return SampleBatch(
        np.array([first_track_key + sample.object_id for sample in samples]),
        np.array([sample.end for sample in samples]),
        np.array([sample.motion for sample in samples]),
        np.array([crop_indexes[sample.crop] for sample in samples]),
        np.array([crop.embedding for crop in crop_indexes]),
    )
