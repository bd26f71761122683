"""The `Scorer` class, which applies a finished run and returns `fastad` results."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch

from cade.backbones.base import Backbone
from cade.backbones.config import BackboneConfig, is_exported_module
from cade.data import feature_files
from cade.data.dataset import SNIPPET_FRAMES, expand_to_frames
from cade.data.feature_metadata import FeatureMetadata
from cade.data.track_bags import read_track_index, spread_over_frames
from cade.devices import select_device
from cade.errors import BackboneError, DataError, RunError
from cade.extraction.snippets import FeatureExtractor
from cade.inference.inputs import FeatureInput, ScorerInput, resolve_inputs
from cade.training.finished_run import FinishedRun
from cade.training.scoring import score_arrays
from cade.training.track_scoring import score_track_rows
from fastad import Diagnostic, DiagnosticCode, InputError, Model, Result
from fastad.extension.frames import FrameStream, Source
from fastad.extension.ranking import RankedScans, RecognitionConfig, RecognitionModels
from fastad.extension.results import ResultBuilder, select_top_events
from fastad.extension.utils import ProgressCallback, StrPath, ignore_progress

# Scores are displayed with one decimal, so a range of 0 to 1 would be too coarse.
_SCORE_SCALE, _SCORE_THRESHOLD = 10.0, 5.0
_EVENT_REASON = "like the abnormal videos"


class Scorer:
    """An anomaly detector loaded from a finished run.

    Scores range from 0 to 10, and the event threshold is 5. The backbone is loaded when the first
    video is scored.

    Args:
        run: Directory of a finished run.
        backbone: Location of the run's backbone. Required for videos if the backbone has moved, is
            an exported module, or is not recorded in the run.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: Precision of the backbone: "auto", "bf16" or "fp32".
        batch: Snippets per forward pass of the backbone. The default depends on the device.
        model: For a run on tracks, the `fastad` model that finds them. By default, one is fitted on
            the inputs. `precision` and `batch` do not apply to such a run.

    Raises:
        RunError: `run` is not a valid finished run or takes no `model`, or `device` is unusable.
    """

    def __init__(
        self,
        run: StrPath,
        *,
        backbone: StrPath | None = None,
        device: str = "auto",
        precision: str = "auto",
        batch: int | None = None,
        model: Model | None = None,
    ) -> None:
        self._run, self._model, self._device = FinishedRun(run), model, device
        if model and not self._run.has_tracks:
            raise RunError(f"{run}: was trained on whole frames, so it takes no --model")
        self._strategy = self._run.load_strategy(select_device(device))
        self._backbone_name, self._warnings = backbone, list[Diagnostic]()
        self._create_backbone_config = partial(
            BackboneConfig.from_name, device=device, precision=precision, batch=batch
        )

    def score(
        self, input: ScorerInput, *, fps: float | None = None, top: int | None = None
    ) -> Result:
        """Score one input.

        Args:
            input: A video path; uint8 frames; a feature file or an array of shape (snippets,
                feature_dim) or (snippets, crops, feature_dim); or a result of `fastad.detect`,
                whose events are reranked.
            fps: Frame rate of an input without timestamps. Defaults to 25.
            top: Number of highest-scoring events to return, instead of applying the threshold.

        Returns:
            The events and per-frame scores.

        Raises:
            InputError: `input` is entirely unreadable, or does not resolve to exactly one input.
            BackboneError: The backbone is needed and cannot be loaded or run.
            DataError: The backbone does not match the run.
            RunError: The run's weights are corrupt.
            ValueError: `top` or `fps` is invalid.
        """
        if len(resolved_inputs := resolve_inputs(input)) != 1:
            raise InputError(
                str(input), f"expected 1 input, got {len(resolved_inputs)}; use score_all"
            )
        if (result := next(self.score_all(resolved_inputs, fps=fps, top=top))).frame_count:
            return result
        raise InputError(result.path, str(result.error))

    def score_all(
        self,
        inputs: ScorerInput | Iterable[ScorerInput],
        *,
        fps: float | None = None,
        top: int | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Generator[Result]:
        """Score several inputs, continuing after those that fail.

        Args:
            inputs: Inputs of the types that `score` accepts, directories or glob patterns.
            fps: Frame rate of inputs without timestamps. Defaults to 25.
            top: Number of highest-scoring events per camera, instead of applying the threshold.
            progress: Called with a stage name and the fraction completed.

        Returns:
            A generator of one result per input, in order. A failed input's has `error` set.

        Raises:
            BackboneError: The backbone is needed and cannot be loaded or run.
            DataError: The backbone does not match the run.
            RunError: The run's weights are corrupt.
            ValueError: `top` or `fps` is invalid.
        """
        return select_top_events(self._score_inputs(inputs, fps, top, progress), top)

    def _score_inputs(
        self,
        inputs: ScorerInput | Iterable[ScorerInput],
        fps: float | None,
        top: int | None,
        progress: ProgressCallback,
    ) -> Generator[Result]:
        method = f"cade:{self._run.settings.method}"
        builder = ResultBuilder(method, _SCORE_THRESHOLD, _EVENT_REASON, top, fps)
        resolved_inputs = resolve_inputs(inputs)
        with feature_files.open_feature_reader() as feature_reader, ExitStack() as exit_stack:
            if self._run.has_tracks:
                scans = RankedScans(
                    self._track_models, self._model, method, _SCORE_THRESHOLD, top, fps, progress
                )
                videos = scans.score_videos([i for i in resolved_inputs if isinstance(i, Source)])
                saved = scans.rerank_events([i for i in resolved_inputs if isinstance(i, Result)])
                exit_stack.callback(videos.close)

            @cache
            def get_extractor() -> FeatureExtractor:
                pool = exit_stack.enter_context(self._backbone.create_decoder_pool())
                return FeatureExtractor(self._backbone, pool)

            def score_frames(frames: FrameStream) -> np.ndarray:
                return self._score_frames(frames, get_extractor())

            for input_index, item in enumerate(resolved_inputs):

                def report_progress(fraction: float, input_index: int = input_index) -> None:
                    progress("scoring", (input_index + fraction) / len(resolved_inputs))

                report_progress(0)
                if isinstance(item, FeatureInput):
                    yield self._score_features(item, feature_reader, builder)
                elif isinstance(item, InputError):
                    yield Result.from_error(item.name, item.cause)
                elif self._run.has_tracks:
                    yield next(saved if isinstance(item, Result) else videos)
                elif isinstance(item, Result):
                    yield builder.rerank_events(item, score_frames, report_progress)
                else:
                    yield builder.score_video(item, score_frames, report_progress, self._warnings)

    @cached_property
    def _track_models(self) -> RecognitionModels:
        run_path, name = self._run.path, self._backbone_name
        return RecognitionModels(
            RecognitionConfig(ranker=run_path, encoder=name, device=self._device)
        )

    @cached_property
    def _backbone(self) -> Backbone:
        run, name = self._run, self._backbone_name
        if name is None:
            if not run.backbone:
                raise BackboneError(
                    f"{run.path}: was trained on externally extracted features; "
                    "score such features, or specify their backbone with --backbone"
                )
            # Loading an exported module can execute code, so an untrusted run must not select one.
            if is_exported_module(name := run.backbone.name):
                raise BackboneError(
                    f"{run.path}: needs an exported module; if you trust it, add --backbone {name}"
                )
        config = self._create_backbone_config(name)
        run.check_feature_compatibility(
            config.signature,
            (backbone := config.load()).feature_dim,
            self._warnings.append,
        )
        return backbone

    def _score_features(
        self,
        feature_input: FeatureInput,
        feature_reader: feature_files.FeatureReader,
        builder: ResultBuilder,
    ) -> Result:
        name, warnings = feature_input.name, list[Diagnostic]()
        try:
            features, metadata = feature_input.load(feature_reader)
            self._run.check_feature_compatibility(
                metadata.backbone if metadata else None,
                features.shape[2],
                warnings.append,
            )
            if self._run.has_tracks:
                return self._score_track_bag(feature_input, features, metadata, builder)
        except DataError as error:
            return Result.from_error(name, str(error).removeprefix(f"{name}: "))
        if metadata and -(-metadata.frame_count // SNIPPET_FRAMES) == len(features):
            frame_count, duration = metadata.frame_count, metadata.duration_seconds
        else:
            frame_count = SNIPPET_FRAMES * len(features)
            duration = frame_count / builder.fps
            message = (
                f"each row is assumed to cover {SNIPPET_FRAMES} frames at {builder.fps:.4g} fps"
            )
            warnings.append(Diagnostic(DiagnosticCode.FPS_ASSUMED, message))
        scores = self._compute_frame_scores(features, frame_count)
        read_error = metadata.error if metadata else None
        return builder.build_from_scores(name, scores, duration, read_error, warnings)

    def _score_track_bag(
        self,
        feature_input: FeatureInput,
        features: np.ndarray,
        metadata: FeatureMetadata | None,
        builder: ResultBuilder,
    ) -> Result:
        location = feature_input.array_or_location
        assert metadata  # it has the signature of tracks
        assert isinstance(location, feature_files.FeatureLocation)
        index = read_track_index(location.array_locations[0].path, len(features))
        row_scores = _SCORE_SCALE * score_track_rows(self._strategy, features, index)
        scores = spread_over_frames(row_scores, index, metadata.frame_count)
        name, duration = feature_input.name, metadata.duration_seconds
        return builder.build_from_scores(name, scores, duration, metadata.error)

    def _score_frames(self, frames: FrameStream, extractor: FeatureExtractor) -> np.ndarray:
        """Return the float32 scores of `frames`, of shape (frames,).

        The features go through a temporary file, since those of a long video may not fit in memory.
        """
        with tempfile.TemporaryDirectory(prefix="cade-") as directory:
            with (path := Path(directory, "features.npy")).open("wb") as file:
                extractor.write_features(frames, extractor.extract([frames]), file)
            location = feature_files.FeatureLocation((feature_files.ArrayLocation(path),))
            return self._compute_frame_scores(
                next(feature_files.read_features([location])), frames.frame_count
            )

    def _compute_frame_scores(self, features: np.ndarray, frame_count: int) -> np.ndarray:
        """Map `features` (snippets, crops, feature_dim) to float32 scores (frame_count,)."""
        try:
            (scores,) = score_arrays(self._strategy, [features], self._run.segment_count)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            scores = np.full(1, np.nan)
        if np.isnan(scores).any():
            raise RunError(f"{self._run.path}: the weights are corrupt and produce NaN scores")
        return expand_to_frames(
            (_SCORE_SCALE * scores).astype(np.float32),
            len(features),
            frame_count,
            is_segmented=False,
        )
