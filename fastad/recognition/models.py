"""The networks that one scan or watch uses."""

from collections.abc import Iterable
from functools import cached_property

from fastad.core.config import RecognitionConfig
from fastad.errors import ConfigError, PluginError
from fastad.model import Model
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.plugins import load_plugin
from fastad.recognition.protocol import Ranker, TrackEncoder, TrackScorer


def check_has_tracks(model: Model | None, method: str | None) -> None:
    """Raise ValueError unless `model`, or else a new one of `method`, tracks objects."""
    if not (model.method.tracks_objects if model else method != "paper"):
        raise ConfigError(
            "recognition",
            "of objects needs their tracks, which the paper method and the models of "
            "release 0.4.0 and earlier lack; fit a model with the default method",
        )


def select_encoder_name(
    config: RecognitionConfig, rankers: Iterable[Ranker | None], models: Iterable[Model | None]
) -> str | None:
    """Return the encoder that `config` names, or else one of `rankers` or of `models`, if any."""
    names = [config.encoder_name, *(ranker.encoder_name for ranker in rankers if ranker)]
    names += [m.training_tracks.settings.encoder_name for m in models if m and m.training_tracks]
    return next(filter(None, names), None)


class RecognitionModels:
    """Loads what `config` names. The encoder, which starts threads, is loaded on first use.

    Args:
        config: What to recognize.
        model: The user's model, if any, whose training tracks are normal for every camera.
        ranker: That of `config`, if it is already loaded.
        encoder: The encoder to use, if one is already loaded.

    Raises:
        PluginError: The plugin is not installed.
        FastadError: The ranker cannot be read.
    """

    def __init__(
        self,
        config: RecognitionConfig,
        model: Model | None = None,
        ranker: Ranker | None = None,
        encoder: TrackEncoder | None = None,
    ) -> None:
        self.config, self._plugin = config, load_plugin()
        if config.ranker is not None and not ranker:
            ranker = self._plugin.load_ranker(config.ranker)
        self._ranker, self._loaded_encoder = ranker, encoder
        self._encoder_name = select_encoder_name(config, [ranker], [model])
        self._training_tracks = model.training_tracks if model else None

    @cached_property
    def encoder(self) -> TrackEncoder:
        """The encoder of `select_encoder_name`, or the default one.

        Raises:
            PluginError: It cannot be loaded, or another one embedded the model's tracks.
        """
        encoder = self._loaded_encoder or self._plugin.load_encoder(
            self._encoder_name, self.config.device
        )
        stored = self._training_tracks.settings if self._training_tracks else None
        if stored and stored.encoder_id != encoder.id:
            version = "another version of " * (stored.encoder_name == encoder.name)
            raise PluginError(
                f"the model's tracks were embedded by {version}{stored.encoder_name}, and cannot "
                f"be compared with those of {encoder.name}; fit it again with that and --embed"
            )
        return encoder

    def create_normal_tracks(self) -> NormalTrackBuffer:
        """Return a new buffer for one camera, which starts with the model's training tracks."""
        return NormalTrackBuffer(self.encoder.dimension, self._training_tracks)

    def create_scorers(self, ranker_scorer: TrackScorer | None = None) -> list[TrackScorer]:
        """Return new scorers for one recording or camera. `ranker_scorer` replaces the ranker's."""
        plugin, encoder = self._plugin, self.encoder
        scorers = [plugin.create_description_scorer(encoder, text) for text in self.config.texts]
        if scorer := ranker_scorer or (self._ranker and self._ranker.create_scorer(encoder)):
            scorers.append(scorer)
        if self.config.appearance:
            scorers.append(plugin.create_appearance_scorer(encoder))
        return scorers
