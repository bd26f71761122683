"""The route from verdicts to reranked events on whole frames, with the default backbone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastad import demo
from tests.support.media import write_video

EVENT_PERIOD_SECONDS, EVENT_DURATION_SECONDS = 14, 3
SCRIPT = """
for site in gate yard; do
    fastad detect $site/ --top 20 --json > $site.jsonl
    fastad report $site.jsonl --verdicts $site.csv --clips clips/$site
    python -m cade.extract clips/$site -o features/$site
done
python -m cade.train --data features/gate --out runs/gate
rm -r clips/gate features/gate
python -m cade.train --from runs/gate --data features/yard --out runs/both
fastad detect tuesday.mp4 --top 20 --json > tuesday.jsonl
python -m cade.score runs/both tuesday.jsonl --json --report tuesday.html > ranked.jsonl
"""


def write_site_video(path, object_types, seed):
    """Write a video in which carts (incidents) and dogs (harmless) cross the scene in turn."""
    rng, background = (
        np.random.default_rng(seed),
        np.array(list(demo.generate_frames(60, seed=seed))),
    )
    frames = np.resize(
        background,
        (demo.FPS * EVENT_PERIOD_SECONDS * (len(object_types) + 1), *background.shape[1:]),
    )
    for event_number, object_type in enumerate(object_types, 1):
        top, step_count = rng.integers(20, 90), demo.FPS * EVENT_DURATION_SECONDS
        for frame, left in zip(
            frames[demo.FPS * EVENT_PERIOD_SECONDS * event_number :],
            range(step_count),
            strict=False,
        ):
            region = frame[top:, left * 270 // step_count :]
            if object_type == "cart":
                region[:30, :50], region[20:30, 6:16], region[20:30, 34:44] = 230, 20, 20
            else:
                region[6:18, :30], region[:10, 24:36], region[18:26, 2:28:8] = 15, 15, 15
    path.parent.mkdir(exist_ok=True)
    write_video(path, frames)


def get_object_type_at(time, object_types):
    event_number, elapsed_seconds = divmod(time + 0.5, EVENT_PERIOD_SECONDS)
    return (
        object_types[int(event_number) - 1]
        if event_number and elapsed_seconds < EVENT_DURATION_SECONDS + 1
        else None
    )


@pytest.mark.slow
def test_whole_frames_rank_incidents_above_harmless_events(tmp_path):
    object_types = ["dog", "cart"] * 5
    for seed, site in enumerate(["gate", "yard"]):
        write_site_video(tmp_path / site / "monday.mp4", object_types, seed)
        rows = [
            f"{site}/monday.mp4,{EVENT_PERIOD_SECONDS * event_number},"
            f"{EVENT_PERIOD_SECONDS * event_number + EVENT_DURATION_SECONDS},"
            + ("incident" if object_type == "cart" else "normal")
            for event_number, object_type in enumerate(object_types, 1)
        ]
        (tmp_path / f"{site}.csv").write_text("\n".join(["video,start,end,verdict", *rows]))
    write_site_video(
        tmp_path / "tuesday.mp4", object_types := ["cart", "dog", "dog", "cart", "dog"], 7
    )

    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": search_path, "OMP_NUM_THREADS": "1"}
    process = subprocess.run(["sh", "-ec", SCRIPT], cwd=tmp_path, env=env, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()

    detected, reranked = (
        json.loads((tmp_path / f"{name}.jsonl").read_text()) for name in ("tuesday", "ranked")
    )
    assert [event["box"] for event in detected["events"]] == [
        event["box"] for event in reranked["events"]
    ]
    scores = {object_type: [] for object_type in ("cart", "dog", None)}
    for event in reranked["events"]:
        scores[get_object_type_at(event["peak"], object_types)].append(event["score"])
    assert len(scores["cart"]) >= 2
    assert min(scores["cart"]) > 5 > max(scores["dog"])
    assert "<video" in (tmp_path / "tuesday.html").read_text()
