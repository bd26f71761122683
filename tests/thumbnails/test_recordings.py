"""The thumbnails that `index` stores, for every kind of input and scan."""

import io
import os
import threading
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.store.database import open_index
from fastad.store.thumbnails import read_view_thumbnail
from fastad.thumbnails import recordings, still_files
from tests.support.color_scenes import assert_thumbnails_show_figures, render_color_scene
from tests.support.dask_cluster import run_dask_cluster
from tests.support.media import write_images, write_video
from tests.support.quick_scenes import fit_quiet_model, write_camera_video
from tests.support.synthetic_scene import FPS, HEIGHT, WIDTH


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_camera_video(tmp_path_factory.mktemp("yard") / "a.ts", render_color_scene())


@pytest.fixture
def forbid_decoding(monkeypatch):
    monkeypatch.setattr(recordings, "read_segment", lambda *_: pytest.fail("decoded again"))


def read_view(directory):
    with open_index(directory) as connection:
        ((camera_id,),) = connection.execute("SELECT public_id FROM cameras")
        return Image.open(io.BytesIO(read_view_thumbnail(connection, camera_id)))


@pytest.mark.usefixtures("forbid_decoding")
@pytest.mark.parametrize(
    ("has_model", "options"), [(True, {"jobs": 1}), (False, {"jobs": 2}), (True, {"quick": True})]
)
def test_thumbnails_come_from_the_scan(video_path, tmp_path, has_model, options):
    fastad.index(video_path, tmp_path, fit_quiet_model() if has_model else None, **options)
    assert_thumbnails_show_figures(tmp_path, event_count=2 * has_model)
    assert read_view(tmp_path).size == (WIDTH, HEIGHT)
    assert not (tmp_path / recordings.STILLS_DIRECTORY_NAME).exists()


@pytest.mark.usefixtures("forbid_decoding")
def test_stills_are_compressed_in_a_long_scan(video_path, tmp_path, monkeypatch):
    monkeypatch.setattr(still_files, "_MAX_UNCOMPRESSED_BYTES", -(2**62))
    fastad.index(video_path, tmp_path, fit_quiet_model(), jobs=1)
    assert_thumbnails_show_figures(tmp_path)


@pytest.mark.parametrize("gop_length", [10, 200])
def test_frames_are_decoded_again_if_stills_do_not_fit(tmp_path, monkeypatch, gop_length):
    monkeypatch.setattr(still_files, "_MIN_FREE_BYTES", 2**62)
    path = write_camera_video(tmp_path / "a.mp4", render_color_scene(), g=str(gop_length))
    fastad.index(path, tmp_path / "index", fit_quiet_model(), jobs=1)
    assert_thumbnails_show_figures(tmp_path / "index")
    assert read_view(tmp_path / "index").size == (WIDTH, HEIGHT)


@pytest.mark.usefixtures("forbid_decoding")
def test_new_threshold_keeps_thumbnails_and_deletes_stills_of_a_killed_run(video_path, tmp_path):
    fastad.index(video_path, tmp_path, fit_quiet_model(), jobs=1)
    (stale_directory := tmp_path / recordings.STILLS_DIRECTORY_NAME / "0123").mkdir(parents=True)
    fastad.index(video_path, tmp_path, fit_quiet_model(), jobs=1, false_alarms=1)
    assert_thumbnails_show_figures(tmp_path)
    assert not stale_directory.exists()


@pytest.mark.usefixtures("forbid_decoding")
def test_track_across_joined_files_has_a_thumbnail(tmp_path):
    frames = render_color_scene()
    for name, part in ("080000", frames[:60]), ("080006", frames[60:]):
        write_camera_video(tmp_path / f"yard_20260314_{name}.mp4", part)
    fastad.index(tmp_path / "*.mp4", tmp_path / "index", fit_quiet_model(), jobs=1)
    assert_thumbnails_show_figures(tmp_path / "index")


def test_thumbnails_have_the_display_orientation_and_aspect_ratio(tmp_path):
    def prepare_stream(stream):
        stream.set_display_rotation(90)
        stream.cctx.sample_aspect_ratio = Fraction(1, 2)

    frames = np.rot90(render_color_scene(), -1, (1, 2)).repeat(2, axis=2)
    path = write_video(tmp_path / "a.mp4", frames, prepare=prepare_stream)
    fastad.index(path, tmp_path / "index", fit_quiet_model(), jobs=1)
    assert_thumbnails_show_figures(tmp_path / "index")
    assert read_view(tmp_path / "index").size == (WIDTH, HEIGHT)


def test_image_sequence_has_thumbnails(tmp_path):
    write_images(tmp_path / "frames", render_color_scene(), "{:03}.bmp")
    fastad.index(tmp_path / "frames", tmp_path / "index", fit_quiet_model(), fps=FPS, jobs=1)
    assert_thumbnails_show_figures(tmp_path / "index")


@pytest.mark.parametrize("has_model", [True, False])
def test_pipe_has_thumbnails(video_path, tmp_path, has_model):
    os.mkfifo(pipe_path := tmp_path / "pipe")
    data = video_path.read_bytes()
    (thread := threading.Thread(target=pipe_path.write_bytes, args=[data], daemon=True)).start()
    fastad.index(pipe_path, tmp_path / "index", fit_quiet_model() if has_model else None, jobs=1)
    thread.join()
    assert_thumbnails_show_figures(tmp_path / "index", event_count=2 * has_model)


@pytest.mark.slow
def test_cluster_scan_has_thumbnails(video_path, tmp_path):
    mjpeg_path = write_video(tmp_path / "a.avi", render_color_scene(), FPS, "mjpeg", "yuvj420p")
    with run_dask_cluster(tmp_path, 1) as (address, _):
        for path in video_path, mjpeg_path:  # the second is decoded again, by the cluster
            fastad.index(path, tmp_path / path.suffix[1:], fit_quiet_model(), scheduler=address)
            assert_thumbnails_show_figures(tmp_path / path.suffix[1:])
