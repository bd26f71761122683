"""Embedding of texts, with a cache on disk."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from cade.recognition.checkpoint import Checkpoint
from cade.recognition.text_tower import TextTower
from cade.recognition.tokenization import tokenize_texts
from fastad.extension.utils import atomic_write

_BATCH_SIZE = 4
_MAX_TEXT_LENGTH = 1024  # characters; more than the text tower's tokens can hold


class TextEmbedder:
    """Embeds each text once per user and model. Without a writable cache, once per process."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._dimension = checkpoint, checkpoint.vision_config.hidden_size
        self._directory = user_cache_path("fastad") / "texts" / checkpoint.digest[:16]
        self._embeddings: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors, float32 of shape (texts, dimension)."""
        texts = list(map(_normalize_text, texts))
        with self._lock, self._checkpoint.translate_errors():
            if missing := [text for text in dict.fromkeys(texts) if not self._load_embedding(text)]:
                for text, embedding in zip(missing, self._compute_embeddings(missing), strict=True):
                    self._store_embedding(text, embedding)
        embeddings = np.array([self._embeddings[text] for text in texts], np.float32)
        return embeddings.reshape(len(texts), self._dimension)

    def _compute_embeddings(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        checkpoint = self._checkpoint
        tower = TextTower(checkpoint)
        token_ids = tokenize_texts(checkpoint.tokenizer_path, texts, tower.token_count)
        for start in range(0, len(texts), _BATCH_SIZE):
            outputs = tower.embed_tokens(token_ids[start : start + _BATCH_SIZE])
            yield from outputs / np.linalg.norm(outputs, axis=1, keepdims=True)

    def _get_path(self, text: str) -> Path:
        return self._directory / f"{hashlib.sha256(text.encode()).hexdigest()}.npy"

    def _load_embedding(self, text: str) -> bool:
        if text not in self._embeddings:
            with suppress(OSError, ValueError, EOFError):
                self._embeddings[text] = np.load(self._get_path(text))
        return text in self._embeddings

    def _store_embedding(self, text: str, embedding: np.ndarray) -> None:
        self._embeddings[text] = embedding
        with suppress(OSError):
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self._get_path(text)) as file:
                np.save(file, embedding)


def _normalize_text(text: str) -> str:
    """Return `text` as in the model's training: in lower case, and as valid Unicode."""
    return " ".join(text.lower().split())[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()
