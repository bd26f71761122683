"""Tests of `fastad.evaluate` on each dataset layout."""

import shutil

import numpy as np
import pytest
from scipy.io import savemat

import fastad
from fastad import demo
from fastad.evaluation import metrics
from tests.support.media import write_images, write_video

HEADER = "video,first_frame,last_frame\n"


@pytest.fixture(scope="module")
def clips(incident_frames):
    """Return two 30-frame clips, of which the first shows the cart, and their pixel masks."""
    masks = np.zeros((2, 30, 240, 320), bool)
    for frame_index, mask in enumerate(masks[0]):
        x, y, width, height = demo.get_cart_box(59.5 + frame_index / 10)
        mask[y : y + height, max(0, x) : max(0, x + width)] = True
    return [incident_frames[35:65], incident_frames[:30]], masks


@pytest.fixture(scope="module")
def expected_metrics(clips, model):
    frames, masks = clips
    scores = np.concatenate([fastad.detect(clip, model).scores for clip in frames])
    frame_labels = masks.any(axis=(2, 3)).ravel()
    assert np.flatnonzero(frame_labels).tolist() == list(range(16, 30))
    return [
        compute_metric(frame_labels, scores)
        for compute_metric in (
            metrics.compute_auc,
            metrics.compute_eer,
            metrics.compute_average_precision,
        )
    ]


def write_lossless_video(path, frames):
    path.parent.mkdir(exist_ok=True)
    write_video(path, frames, 10, "ffv1", "gray")


def write_native_dataset(root, frames, masks):
    for name, clip in zip("ab", frames, strict=True):
        write_lossless_video(root / "test" / f"{name}.mkv", clip)
    (root / "labels.csv").write_text(HEADER + "a.mkv,16,29\n")
    np.savez_compressed(root / "masks.npz", a=masks[0])
    return root / "test", root / "labels.csv", root / "masks.npz"


def write_ucsd_dataset(root, frames, masks):
    write_images(root / "Test001", frames[0], "{:03}.tif")
    write_images(root / "Test002", frames[1], "{:03}.tif")
    write_images(root / "Test001_gt", masks[0].astype(np.uint8) * 255, "frame{:03}.bmp")
    for hidden_name in (".DS_Store", "._UCSDped1.m", "Test001/._001.tif", "Test001_gt/.DS_Store"):
        (root / hidden_name).write_bytes(b"\0\5\x16\7")
    entries = [f"TestVideoFile{{end+1}}.gt_frame = [{ranges}];" for ranges in ("17:20, 21:30", "")]
    (root / "UCSDped1.m").write_text("\n".join(["TestVideoFile = {};", *entries]))
    return root, root / "UCSDped1.m", root


def write_shanghaitech_dataset(root, frames, masks):
    (root / "test_frame_mask").mkdir()
    (root / "test_pixel_mask").mkdir()
    for name, clip, mask in zip(("01_0014", "01_0015"), frames, masks, strict=True):
        write_images(root / "frames" / name, clip, "{:03}.png")
        np.save(root / "test_frame_mask" / name, mask.any(axis=(1, 2)).astype(np.uint8))
        np.save(root / "test_pixel_mask" / name, mask.astype(np.uint8))
    return root / "frames", root / "test_frame_mask", root / "test_pixel_mask"


def write_avenue_dataset(root, frames, masks):
    (root / "testing_label_mask").mkdir()
    for number, clip, mask in zip((2, 10), frames, masks, strict=True):
        write_lossless_video(root / "testing_videos" / f"{number:02}.avi", clip)
        cell_array = np.empty((1, len(mask)), object)
        cell_array[0, :] = list(mask.astype(np.uint8))
        savemat(root / "testing_label_mask" / f"{number}_label.mat", {"volLabel": cell_array})
    return root / "testing_videos", root / "testing_label_mask", None


@pytest.mark.parametrize(
    "write_dataset",
    [write_native_dataset, write_ucsd_dataset, write_shanghaitech_dataset, write_avenue_dataset],
)
def test_evaluate_gives_equal_metrics_for_all_dataset_layouts(
    tmp_path, model, clips, expected_metrics, write_dataset
):
    inputs, labels, masks = write_dataset(tmp_path, *clips)
    evaluation = fastad.evaluate(inputs, model, labels, masks=masks)
    assert (
        evaluation.videos,
        evaluation.frames,
        evaluation.abnormal_frames,
        evaluation.errors,
    ) == (2, 60, 14, [])
    assert [evaluation.auc, evaluation.eer, evaluation.ap] == pytest.approx(expected_metrics)
    assert evaluation.pixel_auc > 0.9


def test_mirrored_masks_lower_only_pixel_auc(tmp_path, model, clips, expected_metrics):
    inputs, labels, masks = write_native_dataset(tmp_path, clips[0], clips[1][..., ::-1])
    evaluation = fastad.evaluate(inputs, model, labels, masks=masks)
    assert evaluation.auc == pytest.approx(expected_metrics[0])
    assert evaluation.pixel_auc <= 0.5


def test_evaluate_rejects_labels_that_do_not_match_inputs(tmp_path, sample_directory, model):
    video = shutil.copy(sample_directory / "incident.mp4", tmp_path)
    np.save(tmp_path / "incident", np.arange(119) > 50)
    (tmp_path / "late.csv").write_text(HEADER + "incident,50,120")
    (tmp_path / "none.csv").write_text(HEADER)
    for inputs, labels, message in [
        (video, "incident.npy", "has 120 frames, but 119 labels"),
        ([video, sample_directory / "normal.mp4"], "incident.npy", "has no labels for"),
        (video, "late.csv", "ends at frame 120, but the last frame is 119"),
        (video, "none.csv", "both normal and abnormal"),
        (tmp_path / "typo.mp4", "late.csv", "typo.mp4: No such file"),
    ]:
        with pytest.raises(fastad.FastadError, match=message):
            fastad.evaluate(inputs, model, tmp_path / labels)
