"""SigLIP's image tower on the CPU: an int8 graph for ONNX Runtime, built from the checkpoint."""

import math
import os
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cade.recognition.checkpoint import Checkpoint
from cade.recognition.patches import PatchGrid

_MAX_ROTATION_SIZE = 64
# AVX2 adds pairs of products in 16 bits, which saturate more often with weights up to 127.
_MAX_WEIGHT = 100
_MIN_SCALE = np.float32(1e-12)
_RUNTIME_DOMAIN = "com.microsoft"


class OnnxTower:
    """Embeds patches of `grid`.

    Each image runs alone, so that its quantization does not depend on other images.
    """

    def __init__(self, checkpoint: Checkpoint, grid: PatchGrid) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports usage to its vendor
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _get_thread_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            _GraphBuilder(checkpoint).serialize_model(grid), options, ["CPUExecutionProvider"]
        )

    def embed_patches(self, patches: np.ndarray) -> np.ndarray:
        """Return each image's unnormalized embedding and descriptor; shape (images, 2, dimension).

        `patches` has shape (images, tokens, values).
        """
        outputs = [self._session.run(None, {"pixels": pixels[None]})[0] for pixels in patches]
        return np.vstack(outputs)


def _get_thread_count() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else 0) or os.process_cpu_count() or 1


def _create_rotation(size: int) -> np.ndarray:
    """Return the orthonormal Hadamard matrix of `size`, which is a power of 2."""
    factors = [np.array([[1, 1], [1, -1]])] * (size.bit_length() - 1)
    return (reduce(np.kron, factors, np.ones((1, 1))) / math.sqrt(size)).astype(np.float32)


class _GraphBuilder:
    """Values are referred to by name. Activations have shape (1, tokens, channels)."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._config = checkpoint, checkpoint.vision_config
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def serialize_model(self, grid: PatchGrid) -> bytes:
        positions = grid.positions
        pixels = self._add_node("Cast", "pixels", to=TensorProto.FLOAT)
        weight, bias = self._checkpoint.read_patch_projection()
        tokens = self._add_node("Add", self._add_node("MatMul", pixels, weight.T), positions + bias)
        for index in range(self._config.num_hidden_layers):
            tokens = self._add_layer(tokens, f"encoder.layers.{index}")
            if index + 1 == self._config.descriptor_layer_count:
                cells = self._add_node("Gather", tokens, np.arange(grid.cell_count), axis=1)
        directions = self._add_node("LpNormalization", cells)
        descriptor = self._add_node("ReduceMean", directions, np.array([1]))
        embedding = self._add_pooling(self._add_layer_norm(tokens, "post_layernorm"))
        output = self._add_node("Concat", embedding, descriptor, axis=1)
        shape = 1, len(positions), weight.shape[1]
        inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "siglip", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        return helper.make_model(graph, ir_version=11, opset_imports=opsets).SerializeToString()

    def _read_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._checkpoint.read_parameters(f"vision_model.{name}")

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self._constants.append(numpy_helper.from_array(value, f"c{len(self._constants)}"))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_layer_norm(self, tokens: str, name: str) -> str:
        parameters, epsilon = self._read_parameters(name), self._config.layer_norm_eps
        return self._add_node("LayerNormalization", tokens, *parameters, epsilon=epsilon)

    def _add_linear(
        self, tokens: str, weight: np.ndarray, bias: np.ndarray, *, scales_tokens: bool = False
    ) -> str:
        """Add an int8 product, with one activation scale per image or else per token.

        A few channels are far larger than the others. Rotating blocks of channels, in both the
        activations and the weights, spreads them out and does not change the product.
        """
        channel_count = weight.shape[1]
        size = math.gcd(channel_count, _MAX_ROTATION_SIZE)
        rotation = _create_rotation(size)
        weight = (weight.reshape(-1, size) @ rotation).reshape(weight.shape)
        blocks = self._add_node("Reshape", tokens, np.array([-1, size]))
        blocks = self._add_node("MatMul", blocks, rotation)
        tokens = self._add_node("Reshape", blocks, np.array([1, -1, channel_count]))
        scales = np.maximum(np.abs(weight).max(axis=1) / _MAX_WEIGHT, _MIN_SCALE)
        quantized = np.rint(weight / scales[:, None]).astype(np.int8).T
        operands = quantized, scales, np.zeros(len(scales), np.int8)
        add_product = partial(self._add_node, "DynamicQuantizeMatMul", domain=_RUNTIME_DOMAIN)
        if not scales_tokens:
            return add_product(tokens, *operands, bias)
        maxima = self._add_node("ReduceMax", self._add_node("Abs", tokens), np.array([-1]))
        maxima = self._add_node("Max", maxima, np.array(_MIN_SCALE))
        product = add_product(self._add_node("Div", tokens, maxima), *operands)
        return self._add_node("Add", self._add_node("Mul", product, maxima), bias)

    def _add_attention(self, query: str | np.ndarray, key: str, value: str, name: str) -> str:
        count = self._config.num_attention_heads
        tokens = self._add_node(
            "Attention", query, key, value, q_num_heads=count, kv_num_heads=count
        )
        return self._add_linear(tokens, *self._read_parameters(f"{name}.out_proj"))

    def _add_mlp(self, tokens: str, name: str, norm_name: str) -> str:
        hidden = self._add_layer_norm(tokens, f"{name}.{norm_name}")
        hidden = self._add_linear(hidden, *self._read_parameters(f"{name}.mlp.fc1"))
        hidden = self._add_node("Gelu", hidden, approximate="tanh")
        parameters = self._read_parameters(f"{name}.mlp.fc2")
        hidden = self._add_linear(hidden, *parameters, scales_tokens=True)
        return self._add_node("Add", tokens, hidden)

    def _add_layer(self, tokens: str, name: str) -> str:
        hidden = self._add_layer_norm(tokens, f"{name}.layer_norm1")
        query, key, value = (
            self._add_linear(hidden, *self._read_parameters(f"{name}.self_attn.{kind}_proj"))
            for kind in "qkv"
        )
        hidden = self._add_attention(query, key, value, f"{name}.self_attn")
        return self._add_mlp(self._add_node("Add", tokens, hidden), name, "layer_norm2")

    def _add_pooling(self, tokens: str) -> str:
        weights, biases, probe = (
            self._checkpoint.read_tensor(f"vision_model.head.{name}")
            for name in ("attention.in_proj_weight", "attention.in_proj_bias", "probe")
        )
        (weight, bias), *others = zip(np.split(weights, 3), np.split(biases, 3), strict=True)
        key, value = (self._add_linear(tokens, *parameters) for parameters in others)
        pooled = self._add_attention(probe @ weight.T + bias, key, value, "head.attention")
        return self._add_mlp(pooled, "head", "layernorm")
