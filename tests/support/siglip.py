"""A tiny SigLIP model with random weights, written without PyTorch."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, processors

DIMENSION, PATCH_SIZE, GRID_SIZE, TEXT_LENGTH = 32, 4, 7, 64
_LAYER_COUNT = 2


def create_tokenizer():
    """Return a byte-fallback BPE tokenizer with the layout of SigLIP 2's."""
    merges = [("▁", "a"), ("e", "r"), ("r", "e"), ("re", "d"), ("▁", "red"), ("a", "n")]
    tokens = ["<pad>", "<eos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += ["▁", *string.ascii_lowercase, *map("".join, merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.enable_padding(pad_id=0, length=TEXT_LENGTH)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 1)]
    )
    return tokenizer


def write_siglip(directory, seed=0):
    """Write the model to `directory` and return it. Similar images get similar embeddings."""
    rng, tensors, tokenizer = np.random.default_rng(seed), {}, create_tokenizer()

    def add_tensor(name, *shape, mean=0.0, deviation=0.1):
        tensors[name] = rng.normal(mean, deviation, shape).astype(np.float32)

    def add_layers(prefix, *names):
        for name in names:
            if "norm" in name:
                add_tensor(f"{prefix}.{name}.weight", DIMENSION, mean=1)
            else:
                add_tensor(f"{prefix}.{name}.weight", DIMENSION, DIMENSION)
            add_tensor(f"{prefix}.{name}.bias", DIMENSION, deviation=0.02)

    for tower, token_count in ("text_model", TEXT_LENGTH), ("vision_model", GRID_SIZE**2):
        add_tensor(f"{tower}.embeddings.position_embedding.weight", token_count, DIMENSION)
        for index in range(_LAYER_COUNT):
            prefix = f"{tower}.encoder.layers.{index}"
            add_layers(prefix, "layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2")
            add_layers(f"{prefix}.self_attn", "q_proj", "k_proj", "v_proj", "out_proj")
    add_layers("text_model", "final_layer_norm", "head")
    vocabulary_size = tokenizer.get_vocab_size()
    add_tensor("text_model.embeddings.token_embedding.weight", vocabulary_size, DIMENSION)
    prefix = "vision_model.embeddings.patch_embedding"
    add_tensor(f"{prefix}.weight", DIMENSION, 3, PATCH_SIZE, PATCH_SIZE)
    add_tensor(f"{prefix}.bias", DIMENSION)
    add_layers("vision_model", "post_layernorm")
    add_layers("vision_model.head", "attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2")
    add_tensor("vision_model.head.attention.in_proj_weight", 3 * DIMENSION, DIMENSION)
    add_tensor("vision_model.head.attention.in_proj_bias", 3 * DIMENSION, deviation=0.02)
    add_tensor("vision_model.head.probe", 1, 1, DIMENSION)
    add_tensor("logit_scale", 1, mean=4.7)
    add_tensor("logit_bias", 1, mean=-16.8)

    tower_config = {"hidden_size": DIMENSION, "intermediate_size": DIMENSION}
    tower_config |= {"num_hidden_layers": _LAYER_COUNT, "num_attention_heads": 2}
    text_config = {"vocab_size": vocabulary_size, "bos_token_id": None, "eos_token_id": 1}
    vision_config = {"image_size": GRID_SIZE * PATCH_SIZE, "patch_size": PATCH_SIZE}
    config = {
        "model_type": "siglip",
        "text_config": tower_config | text_config,
        "vision_config": tower_config | vision_config,
    }
    preprocessor_config = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.4, 0.3]}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory
