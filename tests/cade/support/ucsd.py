"""The sets with frame labels as weakly labeled sites."""

import csv
from pathlib import Path

from tests.support.media import DATA_DIRECTORY

UCSD_SITES = ("ped1", "ped2")


def write_ucsd_video_list(path, sites=UCSD_SITES):
    """Write the list of `write_site_video_list` for the UCSD cameras in `sites`."""
    return write_site_video_list(path, [f"ucsd/{site}" for site in sites])


def write_site_video_list(path, site_paths):
    """Write a CSV list that trains on train/ and the odd test clips, and tests on the even ones.

    `site_paths` are relative to the data directory. A training video has only its video's label.
    """
    rows = [("video", "label", "site", "split", "intervals")]
    for site_path in site_paths:
        site, site_directory = Path(site_path).name, DATA_DIRECTORY / site_path
        rows += [
            (clip, 0, site, "train", "") for clip in sorted(site_directory.glob("train/*.mp4"))
        ]
        labels = list(csv.reader((site_directory / "labels.csv").read_text().splitlines()))
        for clip_number, clip in enumerate(sorted(site_directory.glob("test/*.mp4")), 1):
            intervals = [
                f"{int(first) + 1}-{int(last) + 1}"
                for name, first, last in labels
                if name == clip.name
            ]
            split_cells = ("train", "") if clip_number % 2 else ("test", ";".join(intervals))
            rows.append((clip, int(bool(intervals)), site, *split_cells))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
