"""`Trainer`: sampling of one view, and fitting of a method and its threshold on the sample."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from copy import copy
from datetime import datetime

import numpy as np
from threadpoolctl import threadpool_limits

from fastad.catalog.view_clustering import read_first_pyramid
from fastad.core.config import FitConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.errors import InputError
from fastad.methods import get_method_class
from fastad.methods.base import TrainingData
from fastad.model import Model
from fastad.preprocessing.regions import RegionSelection
from fastad.preprocessing.roi import RegionOfInterest
from fastad.schemas.resume import FitOptionsSchema
from fastad.sources.base import ReadOptions, Source
from fastad.training.sampler import TrainingSample
from fastad.utils.allocator import trim_heap
from fastad.video.decode_options import EXACT_DECODE, FAST_DECODE
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex

_MAX_TRAINING_PYRAMIDS = 9000  # 20.8 kB each; a frame has one per tile
_MAX_INCIDENT_SECONDS = 30
_MAX_THREAD_COUNT = 4  # each may hold 100 MB


class Trainer:
    """The steps of training, for one configuration.

    Args:
        config: The training settings. Mask images are read immediately.
        fps: Frame rate of inputs that have no timestamps, or None for the default.

    Attributes:
        config: As passed.
        frame_rate: `fps`, or its default.
        method_class: The class of the method.
        decode_options: How the frames are decoded.
        roi: The tile grid, and after `with_roi` also the crop and mask.
        regions: `watch` and `ignore`, which need a frame size to be resolved.
    """

    def __init__(self, config: FitConfig, fps: float | None = None) -> None:
        self.config, self.frame_rate = config, FrameRate.from_fps(fps)
        self.method_class = get_method_class(config.method_name)
        is_fast = self.method_class.can_use_fast_decode and not config.exact
        self.decode_options = FAST_DECODE if is_fast else EXACT_DECODE
        self.roi = RegionOfInterest(grid_size=config.grid_size)
        self.regions = RegionSelection(config.watch, config.ignore)

    def get_cache_key_fields(self) -> list[object]:
        """Return the JSON values whose hash names a resume directory or a camera's state.

        The items and their order are frozen. A new setting belongs in `FitOptionsSchema`.
        """
        return [
            self.method_class.name,
            self.roi.grid_size,
            self.regions.compute_digest(),
            [self.decode_options.skip_loop_filter, self.decode_options.reduce_size],
            FitOptionsSchema(bound=self.config.bound, size=self.config.size).select_non_defaults(),
        ]

    def sample_frames(
        self,
        sources: list[Source],
        is_all_normal: bool,
        context: ExecutionContext,
        packet_indexes: Mapping[Source, PacketIndex] = {},
        budget_scale: float = 1.0,
        start_times: Mapping[Source, datetime | None] = {},
        read_options: ReadOptions | None = None,
    ) -> TrainingSample:
        """Read a training sample from `sources`.

        Args:
            sources: The recordings to sample.
            is_all_normal: Whether they are known to contain no anomalies.
            context: Workers and callbacks.
            packet_indexes: Packet indexes that need not be built again.
            budget_scale: Factor applied to `get_frame_budget`.
            start_times: Wall-clock time of timestamp 0 of the sources that have one.
            read_options: The result of `create_read_options`, if it is known.
        """
        requirements = self.method_class.sampling_requirements
        frame_budget = max(
            requirements.sequence_length, round(budget_scale * self.get_frame_budget(is_all_normal))
        )
        return TrainingSample(
            sources,
            frame_budget,
            requirements,
            read_options or self.create_read_options(sources),
            context,
            packet_indexes,
            start_times,
        )

    def create_read_options(
        self, sources: list[Source], planned_interval: float = 0
    ) -> ReadOptions:
        """Return the options with which a `TrainingSample` reads `sources`.

        `planned_interval` is the result of `plan_frame_interval`, or 0.
        """
        frame_size = _read_first_frame_size(sources, self.frame_rate) if self.regions else None
        roi = self.resolve_roi(frame_size) if frame_size else self.roi
        return ReadOptions(self.frame_rate, roi, self.decode_options, planned_interval)

    def get_frame_budget(self, is_all_normal: bool) -> int:
        """Return the maximum training frame count, which may be higher if `is_all_normal`."""
        requirements = self.method_class.sampling_requirements
        max_frame_count = max(
            _MAX_TRAINING_PYRAMIDS // self.roi.grid_size**2, 10 * requirements.sequence_length
        )
        return min(
            max_frame_count,
            _MAX_TRAINING_PYRAMIDS if is_all_normal else requirements.unsupervised_frame_budget,
        )

    def resolve_roi(self, frame_size: tuple[int, int]) -> RegionOfInterest:
        """Return the region of interest for frames of `frame_size` (width, height)."""
        return self.regions.create_roi(frame_size, self.roi.grid_size) if self.regions else self.roi

    def with_roi(self, roi: RegionOfInterest) -> Trainer:
        """Return a copy that uses `roi` instead of resolving `regions`."""
        trainer = copy(self)
        trainer.roi, trainer.regions = roi, RegionSelection()
        return trainer

    def apply_threshold(self, model: Model) -> Model:
        """Return `model` with the threshold for `false_alarms`, if that was set."""
        return model.adjusted(false_alarms=self.config.false_alarms)

    def fit(
        self,
        input_name: str,
        sample: TrainingSample,
        is_all_normal: bool,
        context: ExecutionContext,
        frame_interval: float | None = None,
    ) -> Model:
        """Fit a model on `sample`, which this empties.

        Args:
            input_name: Name of the input, for error messages.
            sample: The training frames.
            is_all_normal: Whether they are known to contain no anomalies.
            context: Supplies the core count and the progress callback.
            frame_interval: Seconds between analyzed frames. By default, it is estimated from
                `sample`.

        Raises:
            InputError: The sample has too few frames, or no sequence that is long enough.
        """
        min_frame_count = self.method_class.sampling_requirements.min_frame_count
        if sample.read_frame_count < min_frame_count or not sample.frame_count:
            remedy = "" if is_all_normal else "; pass a model from `fastad fit` with --model"
            raise InputError(
                input_name,
                f"training requires at least {min_frame_count} frames, "
                f"got {sample.read_frame_count}{remedy}",
            )
        frame_size = sample.get_dominant_frame_size()
        frame_interval = frame_interval or sample.estimate_frame_interval()
        window = self.method_class.get_window(frame_interval)
        clips = sample.pop_clips(frame_interval, window.cut_lookahead)
        trim_heap()
        if all(len(clip) <= 2 * window.radius for clip in clips):
            requirement = (
                f"{2 * window.radius + 1} consecutive frames at {1 / frame_interval:.3g} fps"
            )
            raise InputError(input_name, f"too short for training, which requires {requirement}")
        incident_frame_count = sample.estimate_sampled_count(_MAX_INCIDENT_SECONDS / frame_interval)
        pool = ThreadPoolExecutor(min(context.pool.local_core_count, _MAX_THREAD_COUNT))
        # The matrices are small, so whole tasks run in parallel, each on one BLAS thread.
        with threadpool_limits(1, "blas"), ExitStack() as exit_stack:
            exit_stack.callback(pool.shutdown, cancel_futures=True)  # for a prompt Ctrl-C
            training_data = TrainingData(
                clips,
                frame_interval,
                is_all_normal,
                incident_frame_count,
                pool,
                sample.clip_weights,
                sample.sampled_fraction,
                sample.clip_hours,
            )
            method, threshold = self.method_class.train(
                training_data, self.config, context.progress
            )
        diagnostics = []
        if sample.frame_count < np.clip(60 / frame_interval, 500, 2000):  # about a minute
            message = (
                f"the training set is small ({sample.frame_count} frames, "
                f"{sample.frame_count * frame_interval:.0f} s), "
                "so false alarms and missed events are more likely"
            )
            diagnostics.append(Diagnostic(DiagnosticCode.SMALL_TRAINING_SET, message))
        roi = sample.read_options.roi
        return Model(
            method.with_roi(roi),
            round(threshold, 4),
            frame_interval,
            frame_size,
            sample.frame_count,
            tuple(diagnostics),
            roi,
            self.decode_options,
        )


def _read_first_frame_size(sources: list[Source], frame_rate: FrameRate) -> tuple[int, int] | None:
    """Return the first decodable frame's (width, height). Sampling reports any read errors."""
    for source in sources:
        with suppress(InputError):
            source.check_readable()  # rejects a pipe before it is consumed
            if pyramid := read_first_pyramid(source, frame_rate):
                return pyramid.frame_size
    return None
