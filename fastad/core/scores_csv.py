"""The CSV file of per-frame scores (see docs/formats.md)."""

import csv
from itertools import repeat
from typing import IO

from fastad.core.result import Result
from fastad.core.score_rows import get_sampling_intervals

_BLOCK_ROWS = 10_000


def format_scores_header(result: Result) -> str:
    """Return the header line for the rows of `result`."""
    return f"video,frame,time,score,v{',sampled_interval' if result.quick else ''}\r\n"


def write_scores(result: Result, file: IO[str]) -> None:
    """Write one row per frame of `result` to `file`, without a header."""
    writer = csv.writer(file)
    for stream in result.streams or [result]:
        stream_index, first_frame = stream.recording.stream, stream.first_frame
        for start in range(0, stream.frame_count, _BLOCK_ROWS):
            rows = stream.score_rows[start : start + _BLOCK_ROWS]
            quick_columns = []
            if stream.quick:
                intervals = get_sampling_intervals(stream.quick.sampled_ranges, rows["time"])
                quick_columns.append(intervals.tolist())
            writer.writerows(
                zip(
                    repeat(result.path + (f"#{stream_index}" if stream_index else "")),
                    range(first_frame + start, first_frame + stream.frame_count),
                    rows["time"].round(6).tolist(),
                    rows["score"].astype(float).round(4).tolist(),
                    rows["v"].tolist(),
                    *quick_columns,
                )
            )
