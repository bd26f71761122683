"""Clip export and report previews."""

import io
import json
import shutil
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.export.clips import ClipSpec, write_clip
from fastad.export.overlay import Overlay
from fastad.export.preview_videos import PreviewSpec, create_previews
from fastad.sources.discovery import find_sources
from fastad.sources.video_segment import create_video_segments
from fastad.utils.timecodes import TimeRange
from fastad.video.clip_metadata import is_fastad_clip
from fastad.video.frames import FrameRate
from tests.support.cli import run_cli
from tests.support.media import (
    DATA_DIRECTORY,
    VIDEO_FORMAT_PARAMS,
    has_color,
    read_gray_frames,
    requires_data,
    write_images,
    write_video,
)

REENCODED_NAMES = {"a.h264", "a.mjpeg", "a.mpg"}  # formats that lack timestamps


def read_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def find_closest_frame(source_frames, frame):
    """Return the index and mean absolute error of the source frame closest to `frame`."""
    errors = np.abs(source_frames[:, ::2, ::2].astype(np.int16) - frame[::2, ::2]).mean(axis=(1, 2))
    return errors.argmin(), errors.min()


@pytest.mark.parametrize("name", VIDEO_FORMAT_PARAMS)
def test_clip_is_stream_copied_with_padding(get_video_path, model, name, tmp_path):
    result = fastad.detect(get_video_path(name), model, fps=20, start=48, jobs=1)
    (event,) = result.events
    (path,) = fastad.cut_clips(result, tmp_path, lead=2.3, jobs=1)
    source_frames, clip_frames = read_gray_frames(get_video_path(name)), read_gray_frames(path)
    (first_index, error), (last_index, _) = (
        find_closest_frame(source_frames[900:], clip_frames[index]) for index in (0, -1)
    )
    extra_lead_seconds = event.start - 2.3 - (900 + first_index) / 20
    assert (
        -0.1 < extra_lead_seconds < (0.15 if name in REENCODED_NAMES else 1.4)
    )  # a copy starts at a keyframe
    assert (900 + last_index) / 20 == pytest.approx(event.end + 2.3, abs=0.35)
    assert error < 2 if name in REENCODED_NAMES else error == 0
    assert path.name.startswith(f"{get_video_path(name).stem}_00-00-51.")
    assert (is_fastad_clip(path), is_fastad_clip(get_video_path(name))) == (True, False)


@pytest.mark.slow
@requires_data
@pytest.mark.parametrize(
    "path", sorted(DATA_DIRECTORY.glob("cctv/*_*")), ids=lambda path: path.name
)
def test_clips_and_previews_of_real_files_match_source_frame(path, tmp_path):
    (source,) = find_sources(path)
    (video_segment,) = create_video_segments(source, FrameRate.from_fps(1), [TimeRange(2, 3.2)])
    with av.open(path) as container:
        indexed_frames = enumerate(container.decode(video=0))
        frame = next(
            av_frame
            for frame_index, av_frame in indexed_frames
            if (frame_index if av_frame.time is None else av_frame.time)
            >= 2 + 1.4 * (path.suffix == ".ts")
        )
        expected_image = Image.fromarray(
            np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        )

    def compute_error(image):
        assert image.width / image.height == pytest.approx(
            expected_image.width / expected_image.height, rel=0.02
        )
        actual_pixels, expected_pixels = (
            np.asarray(source_image.resize((24, 24)), float)
            for source_image in (image, expected_image)
        )
        return np.abs(actual_pixels - expected_pixels).mean()

    (preview,) = create_previews(([PreviewSpec([video_segment], 2.0)], 30_000))
    assert len(preview.thumbnail) + len(preview.video) < 30_000
    assert compute_error(Image.open(io.BytesIO(preview.thumbnail))) < 5
    clips = [
        write_clip(ClipSpec(video_segment, tmp_path / "a", 0, overlay)).path
        for overlay in (None, Overlay())
    ]
    for video in (io.BytesIO(preview.video), *clips):
        with av.open(video) as container:
            frames = [
                (av_frame.to_image(), av_frame.rotation) for av_frame in container.decode(video=0)
            ]
        assert (
            min(compute_error(image.rotate(rotation, expand=True)) for image, rotation in frames)
            < 5
        )


def test_stream_copy_preserves_audio(sample_directory, model, tmp_path):
    with (
        av.open(sample_directory / "incident.mp4") as source,
        av.open(tmp_path / "a.mkv", "w") as output,
    ):
        video = output.add_stream_from_template(source.streams[0])
        audio = output.add_stream("aac", 8000, layout="mono")
        audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 96_000), np.float32), "fltp", "mono")
        audio_frame.sample_rate, audio_frame.pts, audio_frame.time_base = 8000, 0, Fraction(1, 8000)
        output.mux(audio.encode(audio_frame))
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = video
            output.mux(packet)
    (path,) = fastad.cut_clips(fastad.detect(tmp_path / "a.mkv", model), tmp_path / "clips", lead=1)
    with av.open(path) as clip:
        seconds = [float(stream.duration * stream.time_base) for stream in clip.streams]
    assert seconds == pytest.approx([5.7, 5.7], abs=0.4)


def test_cut_clips_neither_overwrites_nor_duplicates_files(sample_directory, model, tmp_path):
    result = fastad.detect(sample_directory / "incident.mp4", model)
    (copied_clip,) = fastad.cut_clips(result, tmp_path)
    original_bytes = copied_clip.read_bytes()
    assert set(read_packets(copied_clip)) <= set(read_packets(sample_directory / "incident.mp4"))
    assert fastad.cut_clips(result, tmp_path) == [copied_clip]
    (annotated_clip,) = fastad.cut_clips(result, tmp_path, draw=True)
    assert (annotated_clip.stem, copied_clip.read_bytes()) == (
        f"{copied_clip.stem}-2",
        original_bytes,
    )
    assert (has_color(copied_clip), has_color(annotated_clip)) == (False, True)
    assert sorted(tmp_path.glob("*.mp4")) == [annotated_clip, copied_clip]


def test_image_sequence_is_encoded_as_video(incident_frames, model, tmp_path):
    write_images(tmp_path / "cam", incident_frames[40:100, ::2, 1::2][:, :119, :159], "{}.png")
    (path,) = fastad.cut_clips(fastad.detect(tmp_path / "cam", model), tmp_path / "clips")
    assert len(read_gray_frames(path)) == 60


def test_clips_are_grouped_by_verdict_and_normal_clips_exclude_incidents(
    incident_frames, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    frames = np.concatenate([incident_frames[:100], incident_frames[35:100], incident_frames[35:]])
    for directory in ("east", "west"):
        (tmp_path / directory).mkdir()
        write_video(f"{directory}/-1.mp4", frames)
    results = list(fastad.detect_all(["east", "west"], model))
    first, second, _ = results[0].events
    (tmp_path / "r.jsonl").write_text("\n".join(result.to_json() for result in results))
    (tmp_path / "v.csv").write_text(
        "video,start,end,verdict\n"
        f"east/-1.mp4,{first.start},{first.end},normal\n"
        f"east/-1.mp4,{second.start},{second.end},incident\n"
        "west/-1.mp4,0:01,0:02,normal\n"
    )
    cli_result = run_cli("report", "r.jsonl", "--clips", "c", "--verdicts", "v.csv", "--lead", 4)
    assert (cli_result.exit_code, cli_result.stderr) == (0, "clips: 7 in c\n")
    names = {
        label_directory.name: sorted(path.stem for path in label_directory.iterdir())
        for label_directory in tmp_path.glob("c/*/")
    }
    assert names["normal"] == ["east_-1_00-00-05", "west_-1_00-00-01"]
    assert (names["abnormal"], len(names["unreviewed"])) == (["east_-1_00-00-11"], 4)
    seconds = len(read_gray_frames("c/normal/east_-1_00-00-05.mp4")) / 10
    assert seconds == pytest.approx(second.start - (first.start - 4), abs=0.15)


def test_cut_clips_rejects_missing_or_changed_video(sample_directory, model, tmp_path):
    (directory := tmp_path / "site").mkdir()
    result = fastad.detect(sample_directory / "incident.mp4", model)
    result.recording = replace(result.recording, path="cam.mp4")
    (results_path := directory / "r.jsonl").write_text(result.to_json())
    with pytest.raises(fastad.InputError, match="no such recording"):
        fastad.cut_clips(results_path, tmp_path / "clips")
    shutil.copy(sample_directory / "normal.mp4", directory / "cam.mp4")
    with pytest.raises(fastad.InputError, match="has changed since it was scanned"):
        fastad.cut_clips(results_path, tmp_path / "clips")
    shutil.copy(sample_directory / "incident.mp4", directory / "cam.mp4")
    assert len(fastad.cut_clips(results_path, tmp_path / "clips")) == 1


def test_cut_clips_accepts_results_without_optional_fields(sample_directory, model, tmp_path):
    fields = json.loads(fastad.detect(sample_directory / "incident.mp4", model).to_json())
    for name in ("period", "recorded_at", "bytes", "fps", "trail"):
        del fields[name]
    del fields["camera"]["view"], fields["events"][0]["cue"]
    (results_path := tmp_path / "r.jsonl").write_text(json.dumps(fields))
    (path,) = fastad.cut_clips(results_path, tmp_path, draw=True)
    assert has_color(path)
