"""SigLIP's text tower, in float32 NumPy. It reads one layer at a time, and keeps none."""

import math

import numpy as np

from cade.recognition.checkpoint import Checkpoint


class TextTower:
    """Embeds sequences of `token_count` tokens."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._config = checkpoint, checkpoint.text_config
        self._positions = checkpoint.read_tensor("text_model.embeddings.position_embedding.weight")
        self.token_count = len(self._positions)

    def embed_tokens(self, token_ids: np.ndarray) -> np.ndarray:
        """Return unnormalized embeddings of `token_ids`, of shape (texts, `token_count`)."""
        name = "text_model.embeddings.token_embedding.weight"
        tokens = self._checkpoint.read_rows(name, token_ids) + self._positions
        for index in range(self._config.num_hidden_layers):
            name = f"encoder.layers.{index}"
            hidden = self._apply_layer_norm(tokens, f"{name}.layer_norm1")
            tokens += self._apply_attention(hidden, f"{name}.self_attn")
            hidden = self._apply_layer_norm(tokens, f"{name}.layer_norm2")
            hidden = _apply_gelu(self._apply_linear(hidden, f"{name}.mlp.fc1"))
            tokens += self._apply_linear(hidden, f"{name}.mlp.fc2")
        return self._apply_linear(self._apply_layer_norm(tokens[:, -1], "final_layer_norm"), "head")

    def _apply_linear(self, tokens: np.ndarray, name: str) -> np.ndarray:
        weight, bias = self._checkpoint.read_parameters(f"text_model.{name}")
        product = tokens.reshape(-1, tokens.shape[-1]) @ weight.T
        return product.reshape(*tokens.shape[:-1], -1) + bias

    def _apply_layer_norm(self, tokens: np.ndarray, name: str) -> np.ndarray:
        weight, bias = self._checkpoint.read_parameters(f"text_model.{name}")
        deviation = np.sqrt(tokens.var(axis=-1, keepdims=True) + self._config.layer_norm_eps)
        centered = tokens - tokens.mean(axis=-1, keepdims=True)
        return centered / deviation * weight + bias

    def _apply_attention(self, tokens: np.ndarray, name: str) -> np.ndarray:
        shape = *tokens.shape[:2], self._config.num_attention_heads, -1
        query, key, value = (
            self._apply_linear(tokens, f"{name}.{kind}_proj").reshape(shape).swapaxes(1, 2)
            for kind in "qkv"
        )
        logits = query @ key.mT / math.sqrt(key.shape[-1])
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)
        hidden = (weights @ value).swapaxes(1, 2).reshape(tokens.shape)
        return self._apply_linear(hidden, f"{name}.out_proj")


def _apply_gelu(values: np.ndarray) -> np.ndarray:
    argument = values * (1 + 0.044715 * values * values)
    gate = np.tanh(math.sqrt(2 / math.pi) * argument)
    return values * (gate + 1) / 2
