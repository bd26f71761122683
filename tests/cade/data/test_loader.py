"""Loading of each dataset layout, and the errors for invalid data."""

import csv
import shutil

import h5py
import numpy as np
import pytest

import cade
from cade.data import feature_files
from cade.data.public_datasets import read_split_lists
from tests.cade.support.factories import (
    FEATURE_FORMATS_DIRECTORY,
    create_random_features,
    create_video_specs,
    requires_real_features,
    save_array,
    write_dataset,
)
from tests.support.media import DATA_DIRECTORY

TRAIN_SNIPPET_COUNTS, TEST_SNIPPET_COUNTS = (
    {"01_0014": 5, "02_001": 7},
    {"02_0015": 6, "01_002": 4},
)
FRAME_LABELS = np.arange(100) >= 60


def write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}{end}" for line in lines).encode())


def write_rtfm_layout(directory, has_crops_first=False):
    for split, videos in (("train", TRAIN_SNIPPET_COUNTS), ("test", TEST_SNIPPET_COUNTS)):
        paths = [rf"G:\my features\{name}_i3d.npy" for name in videos]
        write_lines(directory / "list" / f"shanghai-i3d-{split}-10crop.list", paths, "\r\n")
        for name, snippet_count in videos.items():
            array = create_random_features(snippet_count, 10, 12)
            save_array(directory / split / f"{name}_i3d.npy", array.swapaxes(0, has_crops_first))


def write_crop_files(directory):
    for split, videos in (("Train", TRAIN_SNIPPET_COUNTS), ("Test", TEST_SNIPPET_COUNTS)):
        paths = {f"x/{name}__{crop}.npy": (name, crop) for name in videos for crop in range(10)}
        write_lines(directory / f"SH_{split}.list", paths)
        for path, (name, crop) in paths.items():
            save_array(directory / path, create_random_features(videos[name], 10, 12)[:, crop])


def write_mist_layout(directory):
    write_lines(directory / "SH_Train_new.txt", ["01_0014,1", "02_001,0"])
    write_lines(directory / "SH_Test_NEW.txt", ["02_0015,1,-1", "01_002,0,64"])
    with h5py.File(directory / "SHT_I3D.h5", "w") as file:
        for name, snippet_count in (TRAIN_SNIPPET_COUNTS | TEST_SNIPPET_COUNTS).items():
            file[f"{name}.npy"] = create_random_features(snippet_count, 10, 12)


def summarize_dataset(dataset):
    return [
        (
            video.name,
            video.label,
            video.scene,
            video.row_count,
            video.frame_labels is None or list(video.frame_labels),
        )
        for video in dataset.train + dataset.test
    ]


@pytest.fixture
def shanghaitech_directory(tmp_path):
    write_rtfm_layout(tmp_path)
    save_array(tmp_path / "test_frame_mask" / "02_0015.npy", FRAME_LABELS.astype(np.uint8))
    return tmp_path


@pytest.mark.parametrize(
    "write_layout",
    [
        write_rtfm_layout,
        lambda directory: write_rtfm_layout(directory, True),
        write_crop_files,
        write_mist_layout,
    ],
)
def test_load_reads_every_shanghaitech_layout(tmp_path, write_layout):
    write_layout(tmp_path)
    save_array(tmp_path / "test_frame_mask" / "02_0015.npy", FRAME_LABELS.astype(np.uint8))
    save_array(tmp_path / "test_pixel_mask" / "02_0015.npy", np.zeros((100, 4, 4), np.uint8))
    write_lines(tmp_path / "ucf-i3d.list", ["Abuse001_x264_i3d.npy"])
    dataset = cade.load(tmp_path)
    assert summarize_dataset(dataset) == [
        ("01_0014", 1, "01", 5, True),
        ("02_001", 0, "02", 7, True),
        ("01_002", 0, "01", 4, [False] * 64),
        ("02_0015", 1, "02", 6, list(FRAME_LABELS)),
    ]
    assert (dataset.crop_count, dataset.feature_dim, dataset.is_segmented) == (10, 12, False)
    (array,) = feature_files.read_features([dataset.train[1].feature_location])
    np.testing.assert_array_equal(array, create_random_features(7, 10, 12))


def test_concatenated_labels_follow_list_order_and_must_match_length(tmp_path):
    write_rtfm_layout(tmp_path)
    save_array(tmp_path / "list" / "gt-sh.npy", (np.arange(160) // 10 == 3).astype(float))
    normal, abnormal = cade.load(tmp_path).test
    assert (len(normal.frame_labels), list(np.flatnonzero(abnormal.frame_labels))) == (
        64,
        list(range(30, 40)),
    )
    save_array(tmp_path / "list" / "gt-sh.npy", np.zeros(176))
    with pytest.raises(cade.DataError, match=r"160 labels: gt-sh\.npy has 176"):
        cade.load(tmp_path)


def test_load_uses_second_chad_split_with_cameras_as_scenes(tmp_path):
    metadata_directory = tmp_path / "CHAD_Meta"
    splits = {"train_split_1": ["1_001_0", "2_003_0"], "test_split_1": ["3_002_1", "4_004_1"]}
    splits |= {"train_split_2": ["1_001_0", "3_002_1"], "test_split_2": ["2_003_0", "4_004_1"]}
    for name, videos in splits.items():
        write_lines(metadata_directory / "splits" / f"{name}.txt", videos)
        for video in videos:
            save_array(tmp_path / "i3d" / f"{video}.npy", create_random_features(6, 12))
            save_array(
                metadata_directory / "anomaly_labels" / f"{video}.npy",
                FRAME_LABELS * int(video[-1]),
            )
    assert summarize_dataset(cade.load(tmp_path)) == [
        ("1_001_0", 0, "1", 6, True),
        ("3_002_1", 1, "3", 6, True),
        ("2_003_0", 0, "2", 6, [False] * 100),
        ("4_004_1", 1, "4", 6, list(FRAME_LABELS)),
    ]


def test_segmented_text_features_require_frame_counts(tmp_path):
    names = ["Abuse001_x264", "Normal_Videos001_x264", "Arson002_x264"]
    write_lines(tmp_path / "Anomaly_Train.txt", [f"Class/{name}.mp4" for name in names[:2]])
    for name, suffix in zip(names, ["_C", "", "_C"], strict=True):
        np.savetxt(tmp_path / f"{name}{suffix}.txt", create_random_features(32, 12))
    annotations = tmp_path / "Temporal_Anomaly_Annotation.txt"
    write_lines(annotations, ["Arson002_x264.mp4  Arson  3  4  899  902  "])
    with pytest.raises(cade.DataError, match="frame count in their list: Arson002_x264"):
        cade.load(tmp_path)
    write_lines(annotations, ["Arson002_x264.mp4\tArson\t3\t4\t899\t902\t900"])
    dataset = cade.load(tmp_path)
    assert dataset.is_segmented
    assert list(np.flatnonzero(dataset.test[0].frame_labels)) == [2, 3, 898, 899]
    write_lines(annotations, [annotations.read_text(), "Abuse028_x264.mp4 Abuse 1 2 -1 -1 900"])
    write_lines(tmp_path / "Anomaly_Test.txt", ["Arson/Arson002_x264.mp4"])
    assert summarize_dataset(cade.load(tmp_path)) == summarize_dataset(dataset)


def create_array_writer(name, array):
    return lambda directory: save_array(directory / name, array)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / "test/01_002_i3d.npy").unlink(), "no features for: 01_002"),
        (lambda directory: shutil.rmtree(directory / "test"), "no features for: 02_0015, 01_002"),
        (create_array_writer("test/01_002_i3d.npy", np.full((4, 10, 12), np.nan)), "NaN.*: 01_002"),
        (
            create_array_writer("test/01_002_i3d.npy", np.full((4, 10, 12), 1e300)),
            "infinity.*: 01_002",
        ),
        (
            create_array_writer("test/01_002_i3d.npy", create_random_features(4, 10, 13)),
            r"but not: 01_002 \(4, 10, 13\)",
        ),
        (
            create_array_writer("test/01_002_i3d.npy", create_random_features(4, 12)),
            r"but not: 01_002 \(4, 1, 12\)",
        ),
        (
            create_array_writer("test/01_002_i3d.npy", create_random_features(12)),
            r"01_002_i3d.npy: .*shape \(12,\)",
        ),
        (
            create_array_writer("test/01_002_i3d.npy", create_random_features(0, 10, 12)),
            "01_002_i3d.npy: cannot be read",
        ),
        (
            create_array_writer("test/01_002_i3d.npy", np.array([{}])),
            "01_002_i3d.npy: cannot be read",
        ),
        (lambda directory: (directory / "test/01_002_i3d.npy").write_text("x"), "cannot be read"),
        (lambda directory: (directory / "more.npz").write_text("x"), "more.npz: cannot be read"),
        (
            create_array_writer("flow/01_002.npy", create_random_features(4, 10, 12)),
            "01_002 has features in both",
        ),
        (
            create_array_writer("test_frame_mask/02_0015.npy", np.ones(200)),
            r"02_0015 \(200 frames, 6 snippets",
        ),
        (
            create_array_writer("test_frame_mask/02_0015.npy", np.full(96, 2)),
            "a 0 or 1 for each frame",
        ),
        (
            create_array_writer("test_frame_mask/01_002.npy", np.ones(64)),
            "normal test videos have.*01_002",
        ),
        (
            create_array_writer("test_frame_mask/02_0015.npy", np.zeros(96)),
            "have no frames.*02_0015",
        ),
        (
            lambda directory: write_lines(directory / "test.txt", ["02_001"]),
            "different split or label",
        ),
        (
            lambda directory: write_lines(directory / "test.txt", ["01_002,0,n/a"]),
            "'n/a' is not a frame",
        ),
        (lambda directory: write_lines(directory / "test.txt", []), "test.txt: is empty"),
        (lambda directory: shutil.rmtree(directory / "list"), "found no index.csv"),
    ],
)
def test_load_error_names_the_invalid_input(shanghaitech_directory, corrupt, message):
    corrupt(shanghaitech_directory)
    with pytest.raises(cade.DataError, match=message):
        cade.load(shanghaitech_directory)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace("17-48", '"17-30; 31-48"'),
        lambda text: "My cameras\n\n" + text.replace(",", "\t").replace("\n", "\n\t\t\n"),
        lambda text: text.replace("train", " TRAIN").replace("video,", "Video ,"),
        lambda text: text.replace("scene", "Camera").replace(",128,", ",128.0,"),
        lambda text: text.replace(",1,", ",1.00E+00,").replace(",0,", ",Normal,"),
        lambda text: "\n".join([text.split("\n")[0], *text.split("\n")[:0:-1]]),
    ],
)
def test_index_parsing_ignores_spreadsheet_formatting(tmp_path, reformat):
    expected = cade.load(write_dataset(tmp_path, create_video_specs("a", "b")))
    index_path = tmp_path / "index.csv"
    index_path.write_bytes(reformat(index_path.read_text()).encode())
    assert summarize_dataset(actual := cade.load(tmp_path)) == summarize_dataset(expected)
    assert actual.checksum == expected.checksum


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("v3,test", "v2,test", "line 5: v2 is listed twice"),
        ("v3,test", "v3,val", "line 5: the split must be"),
        ("test,1", "test,2", "line 5: the label must be"),
        ("17-48", "17-480", "v3: has 128 frames, but an interval ends at 480"),
        ("17-48", "0-48", "counted from 1"),
        ("17-48", "17", "not a frame number"),
        (",128,", ",99999999999,", "from 1 to 100,000,000 frames"),
    ],
)
def test_load_rejects_invalid_index(tmp_path, old, new, message):
    index_path = write_dataset(tmp_path, create_video_specs("a")) / "index.csv"
    index_path.write_text(index_path.read_text().replace(old, new))
    with pytest.raises(cade.DataError, match=message):
        cade.load(tmp_path)


class UniversalContainer:
    def __contains__(self, name):
        return True


@requires_real_features
@pytest.mark.parametrize(
    "list_names",
    [
        ["rtfm/ucf-i3d.list", "rtfm/ucf-i3d-test.list", "ur-dmu/UCF_Annotation.txt"],
        ["ur-dmu/UCF_Test.list", "mist/Temporal_Anomaly_Annotation_New.txt"],
        ["../ucf-crime/Anomaly_Train.txt", "../ucf-crime/Temporal_Anomaly_Annotation.txt"],
        ["seg32/test_anomalyv2.txt", "seg32/test_normalv2.txt"],
    ],
)
def test_real_ucf_lists_match_index(list_names):
    annotations = read_split_lists(
        [FEATURE_FORMATS_DIRECTORY / name for name in list_names], UniversalContainer()
    )
    with open(DATA_DIRECTORY / "ucf-crime" / "index.csv") as file:
        index = {row["video"]: row for row in csv.DictReader(file)}
    assert sum(annotation.is_test for annotation in annotations) == 290
    for annotation in annotations:
        row = index[annotation.name]
        assert (annotation.label, annotation.is_test) == (int(row["label"]), row["split"] == "test")
        assert bool(annotation.intervals) == bool(row["intervals"])
        assert (
            annotation.frame_count is None
            or abs(annotation.frame_count - int(row["n_frames"])) <= 2
        )
        if annotation.intervals and "seg32" not in list_names[0]:
            assert annotation.intervals[0][0] == int(row["intervals"].split("-")[0])


@requires_real_features
def test_real_shanghaitech_lists_match_each_other():
    rtfm_annotations = read_split_lists(
        sorted(FEATURE_FORMATS_DIRECTORY.glob("rtfm/shanghai*.list")), UniversalContainer()
    )
    assert [annotation.label for annotation in rtfm_annotations] == [1] * 44 + [0] * 155 + [
        1
    ] * 63 + [0] * 175
    mist_annotations = read_split_lists(
        sorted(FEATURE_FORMATS_DIRECTORY.glob("mist/SH_*.txt")), UniversalContainer()
    )
    assert {
        (annotation.name, annotation.is_test, annotation.label) for annotation in mist_annotations
    } == {
        (annotation.name, annotation.is_test, annotation.label) for annotation in rtfm_annotations
    }


@requires_real_features
def test_real_feature_files_are_readable():
    files = feature_files.list_files_recursively(
        FEATURE_FORMATS_DIRECTORY / "sultani"
    ) + feature_files.list_files_recursively(FEATURE_FORMATS_DIRECTORY / "seg32")
    locations = feature_files.find_feature_arrays(files)["explosion008_x264"]
    arrays = feature_files.read_features(
        feature_files.FeatureLocation((location,)) for location in locations
    )
    assert [array.shape for array in arrays] == [(32, 1, 4096), (32, 1, 1024)]
    dataset = cade.load(DATA_DIRECTORY / "shanghaitech")
    assert (len(dataset.train), len(dataset.test), dataset.is_segmented) == (156, 138, True)
