"""Resume directories, and the hashes that name them."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec import field

import fastad
from fastad.batch.stored_frames import decode_frames, encode_frames
from fastad.catalog.cache_store import compute_json_digest
from fastad.core.config import FitConfig
from fastad.core.score_rows import ActivityFlag, ViewState
from fastad.schemas.resume import RELEASE_0_3_ROW_FIELDS, FitOptionsSchema
from fastad.training import trainer
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.stored.batch import PART_NAMES, RESUME_OPTIONS, decompress_file, scan_parts

RESCANNED_NAMES = [
    "resume-model",
    "resume-period",
    pytest.param("resume-fitted", marks=pytest.mark.slow),
]


def decompress_models(directory):
    for path in Path(directory).glob("*/*.xz"):
        decompress_file(path)


def read_models(directory):
    return {path: path.read_bytes() for path in Path(directory).glob("*/*.model")}


def select_stored_keys(value, stored_value):
    """Return a JSON `value` without the keys that `stored_value` lacks, at any depth."""
    if isinstance(value, dict):
        return {key: select_stored_keys(value[key], item) for key, item in stored_value.items()}
    if isinstance(value, list):
        return [select_stored_keys(*pair) for pair in zip(value, stored_value, strict=True)]
    return value


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
@pytest.mark.parametrize("name", RESUME_OPTIONS)
def test_stored_scans_are_reused_and_give_identical_results(release, name):
    decompress_models(name)
    models = read_models(name)
    results = scan_parts(name, resume=name)
    assert [result.is_reused for result in results] == [True, True]
    expected = [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]
    for line in expected:
        line["camera"].pop("id", None)  # it is now derived from the camera's name
    actual = [json.loads(result.to_json()) for result in results]
    assert select_stored_keys(actual, expected) == expected
    assert read_models(name) == models
    assert {path.name for path in Path(name).glob("*/*.safetensors")} <= {"views.safetensors"}
    assert not list(Path(name).glob("*/*/*"))
    assert [result.to_json() for result in scan_parts(name, resume=name)] == [
        result.to_json() for result in results
    ]


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_stored_model_is_kept_for_moved_footage(release):
    decompress_models("resume-fitted")
    models = read_models("resume-fitted")
    results = fastad.detect_all(PART_NAMES, resume="resume-fitted", jobs=1, size=1)
    is_indexed = (STORED_DIRECTORY / release / "index").is_dir()  # earlier caches are keyed by path
    assert [(result.complete, result.is_reused) for result in results] == [(True, is_indexed)] * 2
    assert read_models("resume-fitted") == models != {}


def test_rows_of_0_3_are_split_into_rows_and_detections(model):
    old_rows = np.array(
        [
            (0.0, 0.1, 0.0, 0, (0, 0, 0, 0), 0, 1.0, 0, 0),
            (0.1, 0.1, 4.5, 7, (1, 2, 3, 4), 3, 2.5, 0, ActivityFlag.OBJECT),
            (0.2, 0.1, 0.0, 0, (0, 0, 320, 240), 0, 1.0, ViewState.BLACK, ActivityFlag.STATIC),
            (0.3, 0.1, 0.0, 0, (0, 0, 640, 480), 0, 1.0, 0, ActivityFlag.STATIC),
        ],
        RELEASE_0_3_ROW_FIELDS,
    )
    frames = decode_frames({"rows": old_rows.view(np.uint8)}, model, [(320, 240), (640, 480)])
    assert frames.rows[["score", "v", "view_state"]].tolist() == (
        old_rows[["score", "v", "camera"]].tolist()
    )
    assert frames.rows["frame_size"][2:].tolist() == [[320, 240], [640, 480]]
    assert frames.detections.frame_index.tolist() == [1, 2]
    assert frames.detections.box.tolist() == [[1, 2, 3, 4], [0, 0, 320, 240]]
    assert frames.detections.reason[0] == "moving 2.5x faster than usual here"
    assert decode_frames(encode_frames(frames), model, []) == frames


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
@pytest.mark.parametrize("name", RESCANNED_NAMES)
def test_directory_of_0_2_is_found_and_its_outdated_scans_are_replaced(release, name):
    decompress_models(name)
    (directory,) = Path(name).iterdir()
    models = read_models(name)
    results = scan_parts(name, resume=name)
    assert [(result.frame_count > 0, result.is_reused) for result in results] == [(True, False)] * 2
    assert list(Path(name).glob("*/")) == [directory]
    assert read_models(name).items() >= models.items()
    assert not (directory / "scans").exists()
    assert [result.is_reused for result in scan_parts(name, resume=name)] == [True, True]


class ExtendedOptionsSchema(FitOptionsSchema, kw_only=True):
    added_option: float = field(name="added", default=1.5)


@pytest.mark.parametrize("schema", [FitOptionsSchema, ExtendedOptionsSchema])
@pytest.mark.parametrize(
    ("options", "digest_in_0_3"),
    [
        ({}, "626b0adff6a9c061ca04df07"),
        ({"method": "paper", "size": 16, "bound": 60}, "62f076e1ed71119fa0deb397"),
        ({"grid": 2, "exact": True}, "3b2b078ed2fa2350801681f1"),
        ({"watch": [(0, 0, 80, 60)], "ignore": ["1,2,3,4"]}, "74ba173286082bde534caa0b"),
    ],
)
def test_settings_hash_matches_0_3_with_or_without_new_option(
    monkeypatch, schema, options, digest_in_0_3
):
    monkeypatch.setattr(trainer, "FitOptionsSchema", schema)
    assert (
        compute_json_digest(trainer.Trainer(FitConfig(**options)).get_cache_key_fields())
        == digest_in_0_3
    )


def test_new_option_is_hashed_only_when_it_differs_from_its_default():
    assert ExtendedOptionsSchema(added_option=float("1.5")).select_non_defaults() == {}
    assert ExtendedOptionsSchema(added_option=2.0).select_non_defaults() == {"added": 2.0}
