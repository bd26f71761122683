import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from cade.errors import BackboneError, RunError
from cade.recognition.checkpoint import Checkpoint
from cade.recognition.encoder import load_encoder
from cade.recognition.labels import LabelClassifier
from cade.recognition.onnx_tower import OnnxTower
from cade.recognition.patches import PatchGrid
from cade.recognition.tokenization import tokenize_texts
from cade.recognition.torch_tower import TorchTower
from tests.support import siglip


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return siglip.write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def encoder(model_directory):
    return load_encoder(str(model_directory), "cpu")


@pytest.fixture
def model_copy(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "model")


def create_image(height, width, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def edit_tensors(directory, edit_fn):
    tensors = load_file(path := directory / "model.safetensors")
    edit_fn(tensors)
    save_file(tensors, path)


def test_towers_match_transformers(model_directory, encoder):
    from transformers import SiglipConfig, SiglipModel

    model = SiglipModel(SiglipConfig.from_pretrained(model_directory)).eval()
    tensors = load_file(model_directory / "model.safetensors")
    model.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
    side = siglip.GRID_SIZE * siglip.PATCH_SIZE
    images = np.array([create_image(side, side, seed) for seed in range(3)])
    config = json.loads((model_directory / "preprocessor_config.json").read_text())
    pixels = torch.tensor((images / 255 - config["image_mean"]) / config["image_std"])
    token_ids = torch.tensor([siglip.create_tokenizer().encode("a red van").ids])
    with torch.inference_mode():
        expected = model(
            input_ids=token_ids,
            pixel_values=pixels.permute(0, 3, 1, 2).float(),
            output_hidden_states=True,
        )
    tokens = expected.vision_model_output.hidden_states[1]  # after two thirds of the two layers
    expected_descriptors = torch.nn.functional.normalize(tokens, dim=2).mean(1)
    assert np.allclose(encoder.embed_query(" A red\nVan"), expected.text_embeds[0], atol=1e-5)

    checkpoint = Checkpoint(str(model_directory))
    grid = PatchGrid(checkpoint.read_positions(), siglip.PATCH_SIZE, grid_fraction=1)
    patches = np.array([grid.extract_patches(image) for image in images])
    for tower, tolerance in (
        (TorchTower(checkpoint, grid, torch.device("cpu")), 1e-5),
        (OnnxTower(checkpoint, grid), 0.03),
    ):
        outputs, descriptors = tower.embed_patches(patches).swapaxes(0, 1)
        assert np.allclose(descriptors, expected_descriptors, atol=tolerance)
        outputs /= np.linalg.norm(outputs, axis=1, keepdims=True)
        assert np.allclose(outputs, expected.image_embeds, atol=tolerance)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_embeddings_are_comparable_with_cpu_embeddings(model_directory, encoder):
    cuda_encoder, images = load_encoder(str(model_directory), "cuda"), [create_image(40, 40)]
    assert cuda_encoder.id == encoder.id
    assert np.vdot(cuda_encoder.embed_images(images), encoder.embed_images(images)) > 0.99


@given(st.lists(st.tuples(st.integers(1, 224), st.integers(1, 224)), max_size=4))
def test_embedding_does_not_depend_on_batch_or_thread(encoder, shapes):
    images = [create_image(*shape) for shape in shapes]
    embeddings = encoder.embed_images(images)
    assert (embeddings.shape, embeddings.dtype) == ((len(images), encoder.dimension), np.float32)
    assert np.allclose(np.linalg.norm(embeddings, axis=1), 1)
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(lambda image: encoder.embed_images([image])[0], images))
    assert all(map(np.array_equal, rows, embeddings, strict=True))


def test_coarse_grid_keeps_nearest_positions_and_registers():
    positions = np.column_stack([np.arange(16), np.full(16, 100)])
    positions[[3, 5], 1] = 200
    grid = PatchGrid(positions, patch_size=1, grid_fraction=0.5)
    assert grid.positions[:, 0].tolist() == [5, 7, 13, 15, 3]
    image = np.arange(4, dtype=np.uint8).reshape(2, 2, 1).repeat(3, axis=2)
    assert grid.extract_patches(image)[:, 0].tolist() == [0, 1, 2, 3, 1]


@given(st.lists(st.text("aredn <>") | st.text(), min_size=1, max_size=3))
@example(["a red van <eos>", "red " * 100, "白い車"])
def test_pruned_tokenizer_matches_full_tokenizer(model_directory, texts):
    (tokenizer := siglip.create_tokenizer()).enable_truncation(siglip.TEXT_LENGTH)
    token_ids = tokenize_texts(model_directory / "tokenizer.json", texts, siglip.TEXT_LENGTH)
    assert token_ids.tolist() == [tokenizer.encode(text).ids for text in texts]


@pytest.mark.parametrize("text", ["", "{0} 'van' 🚐", "\udcff", "van " * 100_000], ids=len)
def test_any_text_gets_a_unit_vector(encoder, text):
    assert np.linalg.norm(encoder.embed_query(text)) == pytest.approx(1)


def test_text_cache_is_reused_and_repaired(model_copy, tmp_path, monkeypatch):
    monkeypatch.setattr("cade.recognition.texts.user_cache_path", lambda name: tmp_path / "cache")
    expected = load_encoder(str(model_copy)).embed_query("van")
    (path,) = tmp_path.glob("cache/**/*.npy")
    path.write_bytes(path.read_bytes()[:-8])
    assert np.array_equal(load_encoder(str(model_copy)).embed_query("van"), expected)
    (model_copy / "tokenizer.json").write_text("")
    assert np.array_equal(load_encoder(str(model_copy)).embed_query("van"), expected)


def test_texts_need_no_writable_cache(model_directory, encoder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("cade.recognition.texts.user_cache_path", lambda name: tmp_path / "file")
    embedding = load_encoder(str(model_directory)).embed_query("bus")
    assert np.allclose(embedding, encoder.embed_query("bus"))


def test_id_follows_weights_and_not_path(encoder, model_copy):
    assert load_encoder(str(model_copy)).id == encoder.id
    edit_tensors(model_copy, lambda tensors: tensors["vision_model.head.mlp.fc2.weight"].fill(1))
    assert load_encoder(str(model_copy)).id != encoder.id


def test_cpu_needs_no_torch_and_sends_no_telemetry(model_directory, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    script = """if True:
        import os, sys, numpy
        from cade.recognition.encoder import load_encoder
        load_encoder(sys.argv[1]).embed_query("van")
        assert "onnxruntime" not in sys.modules
        load_encoder(sys.argv[1], "cpu").embed_images([numpy.zeros((9, 9, 3), "uint8")])
        assert not {"torch", "transformers"} & sys.modules.keys()
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    """
    subprocess.run([sys.executable, "-c", script, model_directory], check=True)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("config.json", '{"model_type": "xclip"}', "model_type must be 'siglip', got 'xclip'"),
        ("config.json", "{", "cannot be used as an encoder"),
        ("model.safetensors", "truncated", "cannot be used as an encoder"),
        ("tokenizer.json", "{}", "cannot be used as an encoder"),
        ("tokenizer.json", None, "the directory has no tokenizer.json"),
    ],
)
def test_unsuitable_model_is_rejected(model_copy, file_name, content, message):
    (model_copy / file_name).unlink()
    if content:
        (model_copy / file_name).write_text(content)
    with pytest.raises(BackboneError, match=message):
        load_encoder(str(model_copy)).embed_query("an uncached text")


def test_non_finite_output_is_rejected(model_copy):
    edit_tensors(model_copy, lambda tensors: tensors["vision_model.head.mlp.fc2.bias"].fill(np.inf))
    with pytest.raises(BackboneError, match="not finite"):
        load_encoder(str(model_copy), "cpu").embed_images([create_image(9, 9)])


def test_missing_model_and_device_are_rejected(model_directory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(BackboneError, match="download from Hugging Face failed"):
        load_encoder("nobody/nothing")
    with pytest.raises(BackboneError, match="got a file"):
        load_encoder(str(model_directory / "model.safetensors"))
    with pytest.raises(RunError, match="device cuda:99 is not available"):
        load_encoder(str(model_directory), "cuda:99")


@pytest.mark.parametrize(
    ("subjects", "expected"),
    [
        (["a cyclist"], "bicycle"),
        (["a dog", "a cat"], "animal"),
        (["a dog", "a cat", "a pedestrian"], "other"),
        (["a bus", "a cyclist", "a pedestrian"], "other"),
        (["a van", "a van", "a car", "a bus", "a truck", "a pedestrian"], "van"),
    ],
)
def test_label_is_other_unless_crops_agree(subjects, expected):
    prompts = []

    def embed_texts(texts):
        prompts.extend(texts)
        return np.eye(len(texts))

    classifier = LabelClassifier(embed_texts, logit_scale=100)
    indexes = [prompts.index(f"a photo of {subject}.") for subject in subjects]
    assert classifier.classify_track(np.eye(len(prompts))[indexes]) == expected
