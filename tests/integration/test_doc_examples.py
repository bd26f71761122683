"""Runs each documentation page's examples in order, on generated files and loopback servers.

cade runs in this process, with a tiny backbone and two steps per epoch. The test of its guide in
tests/cade uses neither substitute.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

torch = pytest.importorskip("torch", reason="needs the extra cade")

from cade.data.demo import write_demo_dataset  # noqa: E402
from cade.recognition.encoder import DEFAULT_ENCODER  # noqa: E402
from tests.cade.support.backbones import QuadrantPooling, write_dinov2, write_labeled_clips  # noqa: E402
from tests.cade.support.factories import create_video_specs, write_dataset  # noqa: E402
from tests.support import servers  # noqa: E402
from tests.support.dask_cluster import run_dask_cluster  # noqa: E402
from tests.support.inbox_servers import ServeProcess  # noqa: E402
from tests.support.media import DOC_PAGES, REPOSITORY_ROOT, write_images, write_video  # noqa: E402
from tests.support.siglip import write_siglip  # noqa: E402

pytestmark = pytest.mark.slow

CODE_BLOCK_PATTERN = re.compile(r"```(sh|console|python|toml)\n(.*?)```", re.S)
# test_packaging.py covers installation, and `redirect_to_local_resources` starts the cluster.
SKIPPED_PROGRAMS = ("pip", "dask")
RECORDING_NAME = "ch1_20260314_083000.mp4"
COPY_NAMES_BY_SOURCE = {
    "long.mp4": f"yard.mp4 lobby.avi monday.mp4 yard/{RECORDING_NAME} mnt/recorder/a.mp4",
    "normal.mp4": "tuesday.mp4 quiet_week/a.mp4 train/a.mp4 tuesday/a.mp4",
    "incident.mp4": "friday.mp4 gate/a.mp4 test/a.mp4",
    "scene.model": "yard.model",
}
TEXT_FILES = {
    "labels.csv": "video,first_frame,last_frame\na.mp4,50,89",
    "gate.csv": "video,start,end,verdict\ngate/a.mp4,5,9,normal",
    "verdicts.csv": f"video,start,end,verdict\nyard/{RECORDING_NAME},61,65,normal",
    "videos.csv": "video,label,site\nmonday.mp4,abnormal,lobby\ntuesday.mp4,normal,lobby",
}
SETUP_SCRIPTS = {  # commands that create the files which a page's examples assume
    "docs/python.md": "cp -r labelled clips",
    "docs/live.md": """
        fastad watch friday.mp4 --model yard.model --speed inf --name gate --index cameras.index""",
    "docs/review.md": """
        fastad index yard -o recorder.index --model yard.model
        fastad watch friday.mp4 --model yard.model --speed inf --clips alerts > alerts.jsonl""",
    "docs/timelines.md": """
        mkdir -p export/03-04-2026/gate
        cp friday.mp4 export/03-04-2026/gate/08.30.00.mp4""",
    "docs/search.md": "mv mnt/recorder/a.mp4 mnt/recorder/ch01_20260314_140000.mp4",
    "docs/cade/training.md": """
        python -m cade.extract labelled -o features
        python -m cade.train --data shanghaitech --out runs/gate
        cp -r ucf-crime features/yard""",
    "docs/cade/tracks.md": """
        mkdir -p clips/gate/normal clips/gate/abnormal
        cp tuesday.mp4 clips/gate/normal
        cp friday.mp4 clips/gate/abnormal""",
    "docs/cade/video.md": """
        cp -r labelled clips
        python -m cade.extract clips -o features
        python -m cade.train --data features --out runs/gate
        fastad detect monday.mp4 --json > monday.jsonl""",
}
PAGES_WITH_EXAMPLES = [
    page.relative_to(REPOSITORY_ROOT).as_posix()
    for page in DOC_PAGES
    if dict(CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))).keys() - {"toml"}
    and page.name != "sites.md"
]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory, sample_directory, full_scene_frames, incident_frames):
    directory = shutil.copytree(sample_directory, tmp_path_factory.mktemp("examples") / "template")
    write_video(directory / "long.mp4", full_scene_frames)
    write_video(directory / "camera.mp4", incident_frames[:10])
    for source_name, copy_names in COPY_NAMES_BY_SOURCE.items():
        for name in copy_names.split():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(directory / source_name, directory / name)
    for name, text in TEXT_FILES.items():
        (directory / name).write_text(text)
    write_images(directory, [np.tri(24, 32, dtype=np.uint8) * 255], "trees.png")
    write_labeled_clips(directory / "labelled" / "gate", 5)
    write_dinov2(directory / "backbone")
    write_siglip(directory / DEFAULT_ENCODER)  # a directory takes precedence over a model ID
    write_demo_dataset(directory / "shanghaitech")
    write_dataset(directory / "ucf-crime", create_video_specs(*[""] * 5), (32, 64))
    return directory


@pytest.fixture
def workspace(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(directory := shutil.copytree(template_directory, tmp_path / "here"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory))
    monkeypatch.setattr("cade.extraction.pipeline.DEFAULT_BACKBONE", str(directory / "backbone"))
    monkeypatch.setattr(
        "cade.strategies.fine_tuning.count_training_steps", lambda counts, config: 2
    )
    return directory


def redirect_to_local_resources(text, directory, stack):
    """Return `text` with cameras replaced by a file, and other URLs by loopback servers."""

    def send_no_content(request):
        request.send_response(204)
        request.end_headers()

    for pattern, create_replacement in {
        r"rtsp://[^\s\"]+|/dev/video0": lambda: "camera.mp4",
        r"/mnt/": lambda: f"{directory}/mnt/",
        r"https://example\.org": lambda: stack.enter_context(
            servers.run_http_server(send_no_content)
        ),
        r"ntfys://ntfy\.sh": lambda: stack.enter_context(
            servers.run_http_server(send_no_content)
        ).replace("http", "ntfy"),
        r"(?<=mqtt://)10[\d.]+": lambda: (
            f"127.0.0.1:{stack.enter_context(servers.create_mqtt_broker(directory)).port}"
        ),
        r"tcp://[\d.:]+": lambda: stack.enter_context(run_dask_cluster(directory, 1))[0],
    }.items():
        if re.search(pattern, text):
            text = re.sub(pattern, create_replacement(), text)
    assert not re.search(r"://(?!127\.0\.0\.1)", text)
    return text


def run_script(script, monkeypatch):
    """Run each line of `script`, and return the stdout and stderr of its shell commands."""
    output = ""
    for line in script.replace("\\\n", "").strip().splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("=", 1))
        elif program == "python":
            result = CliRunner().invoke(import_module(arguments[1]).command, arguments[2:])
            assert result.exit_code == 0, f"{line}\n{result.output}{result.exception!r}"
        elif arguments[:1] == ["serve"]:
            with ServeProcess(*arguments[1:]) as process:
                assert process.client.get("/api/cameras").raise_for_status().json()
        elif program not in SKIPPED_PROGRAMS:
            result = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            output += result.stdout + result.stderr
    return output


def normalize_output(text):
    """Split `text` into words with numbers masked, since they vary by machine and thread count."""
    return re.sub(r"[\d.]+", "0", text).split()


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_doc_examples_run_successfully(page, workspace, incident_frames, monkeypatch):
    timestamped_frames = [
        (frame_index / 10, frame) for frame_index, frame in enumerate(incident_frames)
    ]
    namespace = {"camera": timestamped_frames, "torch": torch, "module": QuadrantPooling()}
    if page in SETUP_SCRIPTS:
        run_script(SETUP_SCRIPTS[page], monkeypatch)
    with ExitStack() as stack:
        for language, text in CODE_BLOCK_PATTERN.findall(
            (REPOSITORY_ROOT / page).read_text("utf-8")
        ):
            text = redirect_to_local_resources(text, workspace, stack)
            if language == "python":
                exec(text, namespace)
            elif language == "toml":
                Path("fastad.toml").write_text(text)
            elif language == "sh":
                run_script(text, monkeypatch)
            else:
                line, _, expected_output = text.removeprefix("$ ").partition("\n")
                assert normalize_output(run_script(line, monkeypatch)) == normalize_output(
                    expected_output
                )
