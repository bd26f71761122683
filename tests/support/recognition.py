"""A recognition plugin that needs no neural network: it knows objects by their color."""

from pathlib import Path

import numpy as np

from fastad.core.detections import Reason

COLOR_NAMES = ("red", "green", "blue", "gray")
LABELS_BY_COLOR = {"red": "person", "green": "animal", "blue": "car", "gray": "other"}


class ColorEncoder:
    """Embeds an image as its numbers of red, green and blue pixels."""

    name, id, dimension, batch_size = "colors", "colors-1", len(COLOR_NAMES), 4
    logit_scale = 10.0

    def __init__(self):
        self.image_count = 0

    def embed_images(self, images):
        self.image_count += len(images)
        counts = np.ones((len(images), self.dimension), np.float32)
        for row, image in zip(counts, images, strict=True):
            is_saturated = np.ptp(image, axis=2) > 60
            row[:3] = np.bincount(image.argmax(axis=2)[is_saturated], minlength=3)
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    def describe_images(self, images):
        """Return the embeddings, and the same in reverse order as the descriptors."""
        embeddings = self.embed_images(images)
        return embeddings, embeddings[:, ::-1]

    def embed_texts(self, texts):
        """Return the direction of each text's colors, or that of gray if it names none."""
        vectors = np.array([self.embed_query(text) for text in texts])
        vectors[~vectors.any(axis=1), -1] = 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_query(self, text):
        return np.array([name in text for name in COLOR_NAMES], np.float32)

    def classify_track(self, embeddings):
        return LABELS_BY_COLOR[COLOR_NAMES[embeddings.mean(axis=0).argmax()]]


class ColorScorer:
    """Scores an object of the color in `text` at twice the threshold."""

    def __init__(self, encoder, text, cue):
        self._query, self.reason = encoder.embed_query(text), Reason(cue, f"looks {text}")

    def score_samples(self, samples, normal_tracks, threshold):
        return 2 * threshold * (samples.embeddings @ self._query)[samples.crop_indexes].round(1)


class ColorRanker:
    """A run whose incidents have the colors that it was taught, or else its directory's name."""

    encoder_name = ColorEncoder.name

    def __init__(self, run_directory):
        path = Path(run_directory, "colors")
        self.colors = path.read_text() if path.exists() else path.parent.name

    def create_scorer(self, encoder):
        return ColorScorer(encoder, self.colors, "learned")


class ColorPlugin:
    def __init__(self):
        self.encoder = ColorEncoder()

    def check_installation(self):
        pass

    def load_encoder(self, name, device):
        return self.encoder

    def load_ranker(self, run_directory):
        return ColorRanker(run_directory)

    def train_ranker(self, bags, encoder, site, run_directory, parent_directory):
        """Keep `bags`, and fire on the held-out incidents."""
        self.bags = bags
        run_directory.mkdir()
        (run_directory / "site").write_text(site)
        sums = [bag.samples.embeddings.sum(axis=0) for bag in bags if bag.kind == "incident"]
        colors = {COLOR_NAMES[total.argmax()] for total in sums}
        colors |= {ColorRanker(parent_directory).colors} if parent_directory else set()
        (run_directory / "colors").write_text(" ".join(sorted(colors)))
        return [bag.fold is not None and bag.kind == "incident" for bag in bags]

    def create_description_scorer(self, encoder, text):
        return ColorScorer(encoder, text, "description")


def install_plugin(monkeypatch, plugin=None):
    """Make fastad find `plugin`, by default a `ColorPlugin`, in this process; return it."""
    plugin = plugin or ColorPlugin()

    class EntryPoint:
        def load(self):
            return lambda: plugin

    monkeypatch.setattr(
        "fastad.recognition.plugins.entry_points", lambda group: {"recognition": EntryPoint()}
    )
    return plugin
