"""A generated index of 30 days from 12 cameras, in one-minute recordings."""

from datetime import datetime

import numpy as np

from fastad.defaults import TRACK_LABELS
from fastad.store.coverage import ScanMode, add_coverage, add_scan_mode
from fastad.store.database import open_index, write_transaction
from fastad.store.embeddings import encode_vectors
from fastad.store.trajectory_codec import encode_trajectory
from fastad.utils.timecodes import TimeRange

CAMERA_COUNT, DAY_COUNT, TRACK_COUNT = 12, 30, 1_000_000
FRAME_SIZE, EMBEDDING_DIMENSION = (1920, 1080), 768
START = datetime(2026, 3, 1).astimezone()
_PATH_COUNT = 4000
_DAY_MINUTES, _OUTAGES_PER_DAY = 1440, 5


def generate_path(rng):
    """Return a wandering trajectory, which is stored with about 9 points, like a real one."""
    times = np.arange(0, rng.uniform(2, 20), 0.25)
    anchors = rng.uniform((0, 300), FRAME_SIZE, (3, 2))
    feet = np.column_stack(
        [np.interp(times, times[-1] * np.array([0, 0.5, 1]), a) for a in anchors.T]
    )
    sizes = feet[:, 1:] * (0.1, 0.25) * rng.uniform(0.6, 1.4)
    boxes = np.hstack([feet - sizes * (0.5, 1), sizes])
    return np.column_stack([times, boxes + sizes[:, :1] * rng.normal(0, 0.1, boxes.shape)])


def write_large_index(directory, seed=0):
    """Fill `directory` as one run of `fastad index` each day would, but with no thumbnails."""
    rng = np.random.default_rng(seed)
    paths = [generate_path(rng) for _ in range(_PATH_COUNT)]
    paths = [(path[-1, 0].item(), encode_trajectory(path, FRAME_SIZE)) for path in paths]
    with open_index(directory, "create") as connection:
        connection.execute("PRAGMA cache_size = -200000")
        scan_mode_id = add_scan_mode(connection, ScanMode())
        for camera_id in range(1, CAMERA_COUNT + 1):
            connection.execute(
                "INSERT INTO cameras (id, public_id, name, width, height) VALUES (?1, ?1, ?, ?, ?)",
                (camera_id, f"ch{camera_id:02}", *FRAME_SIZE),
            )
        for day in range(DAY_COUNT):
            with write_transaction(connection):
                for camera_id in range(1, CAMERA_COUNT + 1):
                    _write_day(connection, rng, paths, day, camera_id, scan_mode_id)


def _write_day(connection, rng, paths, day, camera_id, scan_mode_id):
    day_start = START.timestamp() + 60 * _DAY_MINUTES * day
    first_id = (day * CAMERA_COUNT + camera_id) * _DAY_MINUTES
    outages = np.sort(rng.choice(_DAY_MINUTES, _OUTAGES_PER_DAY, replace=False)).tolist()
    minutes = np.setdiff1d(np.arange(_DAY_MINUTES), outages)
    connection.executemany(
        "INSERT INTO recordings (id, camera_id, public_id, path, stream, start_time, utc_offset, "
        "duration, scanned_ranges, scan_mode_id) "
        "VALUES (?1, ?2, printf('%016x', ?1), ?3, 0, ?4, ?5, 60, '[[0, 60]]', ?6)",
        (
            (
                first_id + minute,
                camera_id,
                b"/mnt/recorder/ch%02d/%02d/%04d.mp4" % (camera_id, day, minute),
                day_start + 60 * minute,
                START.utcoffset().seconds,
                scan_mode_id,
            )
            for minute in minutes.tolist()
        ),
    )
    for previous, outage in zip([-1, *outages], [*outages, _DAY_MINUTES], strict=True):
        time_range = TimeRange(60 * previous + 60, 60 * outage).shift(day_start)
        add_coverage(connection, camera_id, scan_mode_id, time_range)
    count = -(-TRACK_COUNT // (DAY_COUNT * CAMERA_COUNT))
    times = np.sort(60 * rng.choice(minutes, count) + rng.uniform(0, 60, count)).tolist()
    scores, path_indexes = rng.exponential(1, count).tolist(), rng.integers(len(paths), size=count)
    connection.executemany(
        "INSERT INTO tracks (recording_id, camera_id, public_id, time, start, end, peak, score, "
        "x, y, width, height, trajectory) VALUES (?1, ?2, printf('%016x-object-%d', ?1, 100 * ?4), "
        "?3, ?4, ?4 + ?6, ?4 + 1, round(?5, 3), 900, 500, 80, 200, ?7)",
        (
            (
                first_id + int(time // 60),
                camera_id,
                day_start + time,
                time % 60,
                score,
                *paths[index],
            )
            for time, score, index in zip(times, scores, path_indexes, strict=True)
        ),
    )


def add_embeddings(directory, seed=0):
    """Give every track a label and one to three random vectors, like real tracks."""
    rng = np.random.default_rng(seed)
    crops = rng.normal(size=(_PATH_COUNT, 3, EMBEDDING_DIMENSION))
    blobs = [encode_vectors(rows[: 1 + i % 3]) for i, rows in enumerate(crops)]
    with open_index(directory, "write") as connection, write_transaction(connection):
        connection.execute("INSERT INTO encoder VALUES ('\"a\"', 'a', ?)", (EMBEDDING_DIMENSION,))
        connection.executemany(
            "INSERT INTO embeddings VALUES (?, ?, FALSE, ?)",
            (
                (row_id, TRACK_LABELS[row_id % len(TRACK_LABELS)], blobs[row_id % len(blobs)])
                for (row_id,) in connection.execute("SELECT id FROM tracks ORDER BY id").fetchall()
            ),
        )
