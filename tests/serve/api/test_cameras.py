"""Tests of the list of cameras, and of saving their regions."""

import pytest

import fastad
from fastad.live.config_file import read_config
from tests.serve.api.helpers import assert_error, get_json
from tests.support.inbox_indexes import create_client
from tests.support.inbox_servers import write_config

TRIANGLE = [[10.0, 20.0], [300.5, 20.0], [100.0, 200.0]]


@pytest.fixture
def config_path(tmp_path, sample_directory):
    """A config file of "gate", which the index has, and "door". They are never started."""
    cameras = {
        "gate": {
            "url": "rtsp://user:hunter2@127.0.0.1:1/a",
            "model": sample_directory / "scene.model",
            "ignore": "0,0,40,30",
        },
        "door": {"url": "rtsp://127.0.0.1:1/b?token=hunter2"},
    }
    return write_config(tmp_path, cameras)


@pytest.fixture
def client(directory, config_path):
    watch = fastad.Watch.from_config(config_path)
    return create_client(directory, watch=watch, config_path=config_path)


def put_regions(client, camera, watch=(), ignore=()):
    return client.put(f"/api/cameras/{camera}/regions", json={"watch": watch, "ignore": ignore})


def test_running_and_indexed_cameras_are_merged(client):
    door, gate, yard = get_json(client, "cameras")
    assert [camera["counts"]["new"] for camera in (door, gate, yard)] == [0, 3, 3]
    assert (gate["health"]["state"], yard["health"]) == ("connecting", None)
    assert gate["regions"]["ignore"] == [[[0, 0], [40, 0], [40, 30], [0, 30]]]
    assert client.get(gate["picture_url"]).headers["content-type"] == "image/jpeg"
    assert_error(client.get(f"/api/cameras/{door['id']}/picture"), 404, "no picture of door")
    assert "hunter2" not in client.get("/api/cameras").text


@pytest.mark.parametrize("path", ["search", "recap"])
def test_camera_without_footage_is_reported_as_not_scanned(client, path):
    for parameters in ({}, {"camera": "door"}):
        notes = get_json(client, path, date="2026-03-14", **parameters)["notes"]
        assert "door: nothing has been scanned yet" in notes


def test_regions_are_applied_and_saved(client, config_path):
    regions = put_regions(client, "gate", [TRIANGLE]).json()["regions"]
    assert (regions["watch"], regions["ignore"]) == ([TRIANGLE], [])
    fit_config = read_config(config_path).cameras[0].fit_config
    assert (list(fit_config.watch), list(fit_config.ignore)) == (["10,20,300.5,20,100,200"], [])


def test_failure_changes_neither_the_camera_nor_the_file(client, config_path):
    cameras, text = get_json(client, "cameras"), config_path.read_text()
    whole_frame = [[0, 0], [320, 0], [320, 240], [0, 240]]
    assert put_regions(client, "gate", ignore=[whole_frame]).status_code == 422
    assert_error(put_regions(client, "gate", [TRIANGLE[:2]]), 422, "watch.0")
    assert_error(put_regions(client, "door", [TRIANGLE]), 409, "has not sent a frame")
    assert_error(put_regions(client, "yard", [TRIANGLE]), 409, "does not run")
    assert config_path.read_text() == text
    config_path.write_text(text.replace("gate", "renamed"))
    assert_error(put_regions(client, "gate", [TRIANGLE]), 409, "no longer has the camera")
    assert get_json(client, "cameras") == cameras
