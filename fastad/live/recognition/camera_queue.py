"""The bounded queue between one camera's thread and the thread that runs the networks."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastad.live.deadlines import wait_while
from fastad.recognition.crops import Crop
from fastad.recognition.sampler import TrackSample

_MAX_CROP_COUNT = 64  # 10 MB
# A sample outlasts its crop, whose embedding may start at the last moment.
_CROP_TIMEOUT_SECONDS, _SAMPLE_TIMEOUT_SECONDS = 5.0, 10.0
_STALE_CROP_SECONDS = 1.0  # after this long, it yields to a more unusual crop of its track


class Match(NamedTuple):
    """A `sample` to which the scorer with `scorer_index` gives a `score` above the threshold."""

    scorer_index: int
    sample: TrackSample
    score: float


@dataclass(eq=False)
class QueuedCrop:
    """A `crop` with its `image`, and the `time.monotonic` at which it was queued."""

    crop: Crop
    image: np.ndarray
    queued_at: float


@dataclass(eq=False)
class QueuedSample:
    """A `sample`, and the `time.monotonic` at which it was queued."""

    sample: TrackSample
    queued_at: float


@dataclass
class QueueResults:
    """What has become of a camera's crops and samples.

    Attributes:
        matches: The samples that scored above the threshold.
        dropped_crops: The crops that were not embedded or scored in time.
        failed_crops: Those for which the plugin raised an exception.
        error: The latest such exception.
        pending_since: The earliest start of a sample that is still queued, or infinity.
    """

    matches: list[Match] = field(default_factory=list)
    dropped_crops: list[Crop] = field(default_factory=list)
    failed_crops: list[Crop] = field(default_factory=list)
    error: Exception | None = None
    pending_since: float = math.inf


class CameraQueue:
    """Holds one camera's crops until they are embedded, and its samples until they are scored.

    Args:
        condition: The worker's, with a reentrant lock. It is notified of each change.

    Attributes:
        can_block: The camera waits for each `put` to complete, so nothing is dropped, and the
            samples are scored in time order.
        threshold: That of the camera's model.
    """

    def __init__(self, condition: threading.Condition) -> None:
        self._condition = condition
        self._waiting_crops: list[QueuedCrop] = []
        self._unembedded_crops = set[Crop]()  # waiting or running
        self._samples: list[QueuedSample] = []  # likewise
        self._results = QueueResults()
        self.can_block, self.threshold = False, math.inf

    def put(self, samples: Iterable[TrackSample], images: dict[Crop, np.ndarray]) -> None:
        """Add the next `samples`, and the `images` of the crops that are new in them."""
        with self._condition:
            now = time.monotonic()
            self._waiting_crops += [QueuedCrop(*item, now) for item in images.items()]
            self._unembedded_crops.update(images)
            self._samples += [
                QueuedSample(sample, now)
                for sample in samples
                if sample.crop in self._unembedded_crops or sample.crop.embedding is not None
            ]
            if not self.can_block:
                excess = sorted(self._waiting_crops, key=_get_priority)[:-_MAX_CROP_COUNT]
                self._drop_crops(item.crop for item in excess)
            self._condition.notify_all()

    def wait_until_empty(self, get_deadline: Callable[[], float]) -> None:
        """Wait until all samples are scored or dropped, or until the deadline of `wait_while`."""
        with self._condition:
            wait_while(self._condition, lambda: self._samples, get_deadline)

    def pop_results(self, *, drops_pending: bool = False) -> QueueResults:
        """Drop what has timed out, or all if `drops_pending`, and return the new results."""
        with self._condition:
            if drops_pending or not self.can_block:
                now = math.inf if drops_pending else time.monotonic()
                self._drop_crops(
                    item.crop
                    for item in self._waiting_crops
                    if item.queued_at < now - _CROP_TIMEOUT_SECONDS
                )
                self._drop_crops(
                    item.sample.crop
                    for item in self._samples
                    if item.queued_at < now - _SAMPLE_TIMEOUT_SECONDS
                )
            results, self._results = self._results, QueueResults()
            starts = (item.sample.start for item in self._samples)
            results.pending_since = min(starts, default=math.inf)
            return results

    def get_max_score(self) -> float | None:
        """Return the detector's score of the most unusual waiting crop, if there is any."""
        with self._condition:
            return max((item.crop.score for item in self._waiting_crops), default=None)

    def pop_crop(self) -> QueuedCrop:
        """Start the most unusual waiting crop, or an earlier one of its track that is not stale."""
        with self._condition:
            best = max(self._waiting_crops, key=_get_priority)
            min_queued_at = -math.inf if self.can_block else time.monotonic() - _STALE_CROP_SECONDS
            items = [
                item for item in self._waiting_crops if item.crop.object_id == best.crop.object_id
            ]
            first = next(item for item in items if item is best or item.queued_at > min_queued_at)
            self._drop_crops(item.crop for item in items[: items.index(first)])
            self._waiting_crops.remove(first)
            return first

    def finish_crop(self, crop: Crop, embedding: np.ndarray) -> None:
        """Complete `crop`, from `pop_crop`, with its `embedding`."""
        with self._condition:
            crop.embedding = embedding
            self._unembedded_crops.discard(crop)

    def list_ready_samples(self) -> list[QueuedSample]:
        """Return the samples that can be scored. Each track's are in time order."""
        with self._condition:
            if self.can_block and self._unembedded_crops:
                return []
            return [item for item in self._samples if item.sample.crop.embedding is not None]

    def finish_samples(self, items: list[QueuedSample], matches: list[Match]) -> None:
        """Complete `items` with their `matches`, except those that were dropped meanwhile."""
        with self._condition:
            finished = set(items).intersection(self._samples)
            crops = {item.sample.crop for item in finished}
            self._results.matches += [match for match in matches if match.sample.crop in crops]
            self._samples = [item for item in self._samples if item not in finished]
            self._condition.notify_all()

    def fail_crops(self, crops: Iterable[Crop], error: Exception) -> None:
        """Remove `crops` and their samples, because the plugin has raised `error`."""
        with self._condition:
            self._results.failed_crops += self._remove_crops(crops)
            self._results.error = error

    def _drop_crops(self, crops: Iterable[Crop]) -> None:
        self._results.dropped_crops += self._remove_crops(crops)

    def _remove_crops(self, crops: Iterable[Crop]) -> set[Crop]:
        if removed := set(crops):
            self._unembedded_crops -= removed
            self._waiting_crops = [item for item in self._waiting_crops if item.crop not in removed]
            self._samples = [item for item in self._samples if item.sample.crop not in removed]
            self._condition.notify_all()
        return removed


def _get_priority(item: QueuedCrop) -> tuple[float, float]:
    return item.crop.score, item.crop.time
