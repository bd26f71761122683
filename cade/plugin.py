"""The implementation of fastad's recognition plugin. Each method imports only what it needs."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fastad.extension.utils import StrPath

if TYPE_CHECKING:
    from fastad.extension.recognition import (
        EncoderIdentity,
        Ranker,
        TaughtBag,
        TrackEncoder,
        TrackScorer,
    )

_REQUIRED_MODULES = (
    "huggingface_hub",
    "onnx",
    "onnxruntime",
    "platformdirs",
    "tokenizers",
    "torch",
    "transformers",
)


class Plugin:
    """See `fastad.extension.recognition.Plugin`."""

    def check_installation(self) -> None:
        """Raise ModuleNotFoundError if a library is missing, without importing any."""
        for name in _REQUIRED_MODULES:
            if not find_spec(name):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def load_encoder(self, name: str | None, device: str) -> TrackEncoder:
        """Return the encoder with the model ID or directory `name`, or the default one."""
        from cade.recognition.encoder import load_encoder

        return load_encoder(name, device)

    def load_ranker(self, run_directory: StrPath) -> Ranker:
        """Return the run in `run_directory`."""
        from cade.inference.ranker import load_ranker

        return load_ranker(run_directory)

    def train_ranker(
        self,
        bags: Sequence[TaughtBag],
        encoder: EncoderIdentity,
        site: str,
        run_directory: Path,
        parent_directory: StrPath | None,
    ) -> list[bool]:
        """Write a run of `bags` to `run_directory`, and return which fire when held out."""
        from cade.inference.teaching import train_ranker

        return train_ranker(bags, encoder, site, run_directory, parent_directory)

    def create_description_scorer(self, encoder: TrackEncoder, text: str) -> TrackScorer:
        """Return a scorer of how well a track fits the description `text`."""
        from cade.recognition.descriptions import DescriptionScorer

        return DescriptionScorer(encoder, text)

    def create_appearance_scorer(self, encoder: TrackEncoder) -> TrackScorer:
        """Return a scorer of how unlike the camera's normal tracks a track looks."""
        from cade.recognition.appearance import AppearanceScorer

        return AppearanceScorer()
