"""Tokenization of a few texts, without building the tables of a whole vocabulary."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from tokenizers import Tokenizer

_Fields = dict[str, msgspec.Raw]


class _Merge(msgspec.Struct, array_like=True, gc=False):
    left: str
    right: str


class _BytePairModel(msgspec.Struct):
    type: Literal["BPE"]
    byte_fallback: Literal[True]
    vocab: dict[str, int]
    merges: list[_Merge]


def tokenize_texts(tokenizer_path: Path, texts: Sequence[str], length: int) -> np.ndarray:
    """Return the token IDs of `texts`, truncated or padded to shape (texts, `length`)."""
    tokenizer = Tokenizer.from_buffer(_prune_vocabulary(tokenizer_path.read_bytes(), texts))
    # SigLIP 2's file names its padding token. SigLIP 1 pads with its end token.
    pad_id = tokenizer.padding["pad_id"] if tokenizer.padding else tokenizer.encode("").ids[-1]
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=pad_id, length=length)
    return np.array([tokenizer.encode(text).ids for text in texts])


def _prune_vocabulary(data: bytes, texts: Sequence[str]) -> bytes:
    """Return the tokenizer file `data` without the tokens that cannot occur in `texts`.

    All 256,000 of SigLIP 2 take three times as long to load as the text tower takes to run.
    """
    fields = msgspec.json.decode(data, type=_Fields)
    try:
        model = msgspec.json.decode(fields["model"], type=_BytePairModel)
    except msgspec.ValidationError:  # another kind of tokenizer
        return data
    corpus = "\n".join(f" {text}" for text in texts).replace(" ", "▁")
    # Special tokens and the fallback bytes are in angle brackets.
    vocab = {token: id_ for token, id_ in model.vocab.items() if token in corpus or "<" in token}
    added_tokens = [token["content"] for token in msgspec.json.decode(fields["added_tokens"])]
    vocab |= {token: model.vocab[token] for token in added_tokens if token in model.vocab}
    merges = [m for m in model.merges if m.left in vocab and m.left + m.right in corpus]
    model_fields = msgspec.json.decode(fields["model"], type=_Fields)
    return msgspec.json.encode(
        fields | {"model": model_fields | {"vocab": vocab, "merges": merges}}
    )
