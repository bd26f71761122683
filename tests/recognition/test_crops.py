"""The images and embeddings of crops, from each kind of input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.errors import InputError
from fastad.recognition.crops import MAX_CROP_SIDE, Crop, extract_crop_image, read_crop_images
from fastad.recognition.embedding import create_sample_batch, embed_crops
from fastad.recognition.sampler import TrackSample
from fastad.sources.video_file import VideoFile
from fastad.thumbnails.stills import Still
from fastad.video.frames import FrameRate
from tests.support.media import VIDEO_FORMAT_PARAMS, VIDEO_FORMATS, write_images, write_video
from tests.support.numbered_video import BIT_COUNT, render_numbered_frames
from tests.support.recognition import ColorEncoder, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

FRAME_RATE = FrameRate.from_fps(10)
FULL_BOX = 0, 0, 96, 32  # of a numbered frame


@pytest.fixture(scope="module")
def frames():
    return render_scene(12, [PedestrianCrossing(2, 50, 3.0), PedestrianCrossing(8, 50, 3.0)])


@pytest.fixture(scope="module")
def empty_model():
    return fastad.fit(render_scene(20))


def write_rotated_video(directory, frames):
    stored_frames = np.rot90(frames, -1, axes=(1, 2)).copy()
    return write_video(
        directory / "a.mp4", stored_frames, FPS, prepare=lambda s: s.set_display_rotation(90)
    )


def write_growing_video(directory, frames):
    half, path = len(frames) // 2, directory / "a.h264"
    with path.open("wb") as file:
        write_video(file, frames[:half], FPS, format="h264")
        write_video(file, frames[half:].repeat(2, 1).repeat(2, 2), FPS, format="h264")
    return path


def write_anamorphic_video(directory, frames):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = 2

    return write_video(directory / "a.mp4", frames[..., ::2].copy(), FPS, prepare=set_aspect_ratio)


def write_image_sequence(directory, frames):
    write_images(directory, frames, "{:03}.bmp")
    return directory


@pytest.mark.parametrize(
    "create_input",
    [
        write_rotated_video,
        write_growing_video,
        write_anamorphic_video,
        write_image_sequence,
        pytest.param(lambda directory, frames: frames, id="array"),
    ],
)
def test_crops_are_centered_on_the_object(create_input, frames, empty_model, tmp_path, monkeypatch):
    encoder, images = install_plugin(monkeypatch).encoder, []

    def embed_images(batch):
        images.extend(batch)
        return ColorEncoder().embed_images(batch)

    monkeypatch.setattr(encoder, "embed_images", embed_images)
    fastad.detect(create_input(tmp_path, frames), empty_model, alert_on="red", fps=FPS, jobs=1)
    assert len(images) >= 2
    for image in images:
        is_figure = image.max(axis=2) < 45
        assert 0.05 < is_figure.mean() < 0.6
        center = np.argwhere(is_figure).mean(axis=0) / is_figure.shape
        assert center == pytest.approx([0.5, 0.5], abs=0.2)


@pytest.mark.parametrize("name", VIDEO_FORMAT_PARAMS)
def test_crops_are_of_the_frames_at_their_times(name, tmp_path):
    codec, options = VIDEO_FORMATS[name]
    path = write_video(
        tmp_path / name, render_numbered_frames(range(80)), 10, codec, options=options
    )
    frame_numbers = [79, 0, 24, 25, 25, 26, 51]
    model = fastad.fit(render_numbered_frames(range(100)))
    times = fastad.detect(path, model, fps=10, jobs=1).frames.rows["time"]
    crops = [Crop(number, times[number], FULL_BOX) for number in frame_numbers]
    pairs = [
        (crop.object_id, (image[16, 4::8, 0] > 127) @ (1 << np.arange(BIT_COUNT)))
        for crop, image in read_crop_images(VideoFile(str(path)), FRAME_RATE, crops)
    ]
    assert [expected for expected, _ in pairs] == sorted(frame_numbers)
    # AVI has no presentation times, so a seek skips the B-frames that lead an open GOP.
    max_error = 2 if name == "b.avi" else 0
    assert all(0 <= number - expected <= max_error for expected, number in pairs)


@given(
    st.tuples(st.integers(4, 200), st.integers(4, 200)),
    st.tuples(*[st.floats(0, 1)] * 4),
)
def test_image_of_any_box_is_bounded_and_not_empty(half_size, fractions):
    width, height = frame_size = 2 * half_size[0], 2 * half_size[1]
    still = Still(bytes(width * height * 3 // 2), False, False, frame_size, is_full_size=True)
    image = extract_crop_image(still, np.multiply(fractions, frame_size * 2))
    assert (image.dtype, image.shape[2]) == (np.uint8, 3)
    assert 2 <= image.shape[0] <= min(height, MAX_CROP_SIDE)
    assert 2 <= image.shape[1] <= min(width, MAX_CROP_SIDE)


def test_crop_after_the_end_of_the_file_is_an_input_error(tmp_path):
    source = VideoFile(str(write_video(tmp_path / "a.mp4", render_numbered_frames(range(20)))))
    with pytest.raises(InputError, match=r"a\.mp4"):
        list(read_crop_images(source, FRAME_RATE, [Crop(0, 60.0, FULL_BOX)]))


def test_each_crop_gets_its_own_embedding_with_progress(tmp_path):
    frames = np.zeros((6, 32, 96, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[..., index % 3] = 200
    source = VideoFile(str(write_video(tmp_path / "a.mp4", frames)))
    crops, fractions = [Crop(index, index / 10, FULL_BOX) for index in range(5, -1, -1)], []
    embed_crops(source, FRAME_RATE, crops, ColorEncoder(), fractions.append)
    assert [crop.embedding.argmax() for crop in crops] == [2, 1, 0, 2, 1, 0]
    assert fractions == [4 / 6, 1]


def test_sample_batch_stores_each_shared_crop_once():
    first, second = (Crop(index, 0.0, FULL_BOX, embedding=np.eye(2)[index]) for index in range(2))
    samples = [
        TrackSample(crop.object_id, index, index + 1, FULL_BOX, np.zeros(3), crop)
        for index, crop in enumerate([second, first, second])
    ]
    batch = create_sample_batch(samples, first_track_key=100)
    assert (batch.track_keys.tolist(), batch.times.tolist()) == ([101, 100, 101], [1, 2, 3])
    assert batch.embeddings[batch.crop_indexes].argmax(axis=1).tolist() == [1, 0, 1]
    assert len(batch.embeddings) == 2
