"""I/O failures and signals during writes, and oversized or malicious input files."""

import ctypes
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import fastad
from fastad.store.database import DATABASE_NAME, open_index
from tests.support.media import HLS_PLAYLIST_TEMPLATE, write_video

resource = pytest.importorskip("resource", reason="needs POSIX limits and signals")

DETECT_ARGUMENTS = "detect incident.mp4 --model scene.model -j1"
ARGUMENTS_BY_OUTPUT = {
    "model": "fit --model scene.model --verdicts v.csv -j1 -o out/old",
    "scores": f"{DETECT_ARGUMENTS} --scores out/old",
    "report": f"{DETECT_ARGUMENTS} --report out/old",
    "clips": f"{DETECT_ARGUMENTS} --clips out",
    "recap": f"{DETECT_ARGUMENTS} --recap out/r.mp4",
    "resume": "detect incident.mp4 -j1 --resume out",
}
# Raises the signal after the temporary file is written and before it is renamed.
SIGNAL_ON_FSYNC_CODE = "import os, signal; os.fsync = lambda _: signal.raise_signal({})"


@pytest.fixture(autouse=True)
def output_directory(sample_directory, tmp_path, monkeypatch):
    shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "v.csv").write_text("video,start,end,verdict\nincident.mp4,1,2,normal\n")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "old").write_text("old")
    return tmp_path / "out"


def run_fastad(
    arguments, setup_code="pass", preexec_fn=lambda: None, stdout=subprocess.PIPE, **options
):
    """Run fastad in a subprocess, after `preexec_fn` and `setup_code`; assert no traceback."""

    def prepare_child():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # background jobs inherit SIG_IGN
        preexec_fn()

    interpreter = [sys.executable, "-B"]  # RLIMIT_FSIZE would truncate .pyc files
    command = [*interpreter, "-c", f"{setup_code}; import fastad.__main__", *arguments.split()]
    process = subprocess.run(
        command,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=prepare_child,
        **options,
    )
    assert "Traceback" not in process.stderr
    return process


def read_files(directory, pattern="*"):
    return {path.name: path.read_bytes() for path in directory.rglob(pattern) if path.is_file()}


def remove_intact_index(directory):
    """Assert that any index in `directory` is consistent, and delete it."""
    if (path := directory / DATABASE_NAME).exists():
        with open_index(directory) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        path.unlink()


def create_rlimit_setter(resource_id, max_value):
    return lambda: resource.setrlimit(resource_id, (max_value, max_value))


@pytest.mark.parametrize("output_type", ARGUMENTS_BY_OUTPUT)
def test_full_disk_error_names_file_and_preserves_outputs(output_directory, output_type):
    process = run_fastad(
        ARGUMENTS_BY_OUTPUT[output_type],
        preexec_fn=create_rlimit_setter(resource.RLIMIT_FSIZE, 1000),
    )
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("error: out/")
    remove_intact_index(output_directory)
    assert read_files(output_directory) == {"old": b"old"}


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", ["--help", f"{DETECT_ARGUMENTS} --json"])
def test_full_disk_on_stdout_prints_one_error(arguments, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("printed.txt", "w") as stdout_file:
        process = run_fastad(
            arguments,
            preexec_fn=create_rlimit_setter(resource.RLIMIT_FSIZE, 10),
            stdout=stdout_file,
        )
    assert (process.returncode, process.stderr) == (1, "error: cannot write: File too large\n")


@pytest.mark.parametrize("output_type", ARGUMENTS_BY_OUTPUT)
def test_read_only_directory_fails_before_scan(output_directory, output_type):
    def drop_root_override():
        if os.geteuid() == 0 and ctypes.CDLL(None).prctl(24, 1):  # drops CAP_DAC_OVERRIDE
            os._exit(77)

    output_directory.chmod(0o555)
    if (
        process := run_fastad(ARGUMENTS_BY_OUTPUT[output_type], preexec_fn=drop_root_override)
    ).returncode == 77:
        pytest.skip("root may write anywhere")
    assert (process.returncode, process.stdout) == (1, "")
    assert "read-only" in process.stderr


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("output_type", ARGUMENTS_BY_OUTPUT)
def test_signal_leaves_no_partial_output(output_directory, output_type, signal_name):
    assert (
        run_fastad(
            ARGUMENTS_BY_OUTPUT[output_type], SIGNAL_ON_FSYNC_CODE.format(f"signal.{signal_name}")
        ).returncode
        != 0
    )
    remove_intact_index(output_directory)
    assert read_files(output_directory, "[!.]*") == {"old": b"old"}
    assert len(read_files(output_directory, ".fastad-*.part")) == (signal_name == "SIGKILL")


def test_killed_watch_leaves_no_partial_state(output_directory):
    arguments = "watch normal.mp4 --speed inf --warm-up 5 --state out"
    assert (
        run_fastad(arguments, SIGNAL_ON_FSYNC_CODE.format("signal.SIGKILL")).returncode
        == -signal.SIGKILL
    )
    assert read_files(output_directory, "[!.]*") == {"old": b"old"}


@pytest.mark.parametrize(
    "arguments",
    [ARGUMENTS_BY_OUTPUT["scores"], "watch incident.mp4 --model scene.model --speed inf"],
)
def test_broken_pipe_exits_without_error_message(output_directory, arguments):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = run_fastad(arguments, stdout=write_fd)
    os.close(write_fd)
    assert process.returncode == 1
    assert "rror" not in process.stderr
    assert read_files(output_directory) == {"old": b"old"}


def test_unencodable_file_name_is_escaped():
    os.rename("incident.mp4", "庭.mp4")
    cp1252_env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert run_fastad("detect 庭.mp4 --model scene.model", env=cp1252_env).stdout.startswith(
        r"\u5ead.mp4"
    )


def test_python_api_refuses_to_overwrite_inputs(model, tmp_path):
    os.rename("normal.mp4", "export.bin")
    (results_path := tmp_path / "r.jsonl").write_text(
        fastad.detect("incident.mp4", model).to_json()
    )
    original_contents = read_files(tmp_path)
    for output_name in ("incident.mp4", "export.bin", "r.jsonl", "v.csv"):
        with pytest.raises(ValueError, match="an image or an input"):
            fastad.report(results_path, output_name, verdicts="v.csv")
    with pytest.raises(ValueError, match="an image or an input"):
        model.save("export.bin")
    assert read_files(tmp_path) == original_contents


def create_empty_png(side_pixels):
    """Return a square 16-bit RGBA PNG of `side_pixels` a side, with almost no pixel data."""

    def create_chunk(chunk_type, data):
        return (
            struct.pack(">I", len(data))
            + chunk_type
            + data
            + zlib.crc32(chunk_type + data).to_bytes(4)
        )

    header = create_chunk(
        b"IHDR", struct.pack(">IIBBBBB", side_pixels, side_pixels, 16, 6, 0, 0, 0)
    )
    return b"\x89PNG\r\n\x1a\n" + header + create_chunk(b"IDAT", zlib.compress(bytes(9)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("images --model scene.model", "67 megapixels"),
        ("images/1.png", "67 megapixels"),
        ("large.avi", "67 megapixels"),
        ("normal.mp4 --ignore images/1.png", "67 megapixels"),
        ("normal.mp4 --model large.model", "under 1 GB"),
    ],
)
def test_oversized_input_is_rejected_within_memory_limit(tmp_path, arguments, expected_message):
    (tmp_path / "images").mkdir()
    for index in range(12):
        (tmp_path / "images" / f"{index}.png").write_bytes(create_empty_png(16_000))
    data = write_video(
        tmp_path / "large.avi", np.zeros((2, 16, 18), "u1"), 10, "rawvideo"
    ).read_bytes()
    size_fields = struct.pack("<II", 18, 16), struct.pack("<II", 12_000, 12_000)
    (tmp_path / "large.avi").write_bytes(data.replace(*size_fields))
    with open("large.model", "wb") as file:
        file.truncate(2**31)
    process = run_fastad(
        f"detect {arguments} -j1", preexec_fn=create_rlimit_setter(resource.RLIMIT_DATA, 2**29)
    )
    assert process.returncode > 0
    assert expected_message in process.stderr


REFERENCING_FILES = {
    "list.mp4": "ffconcat version 1.0\nfile other.ts\n",
    "file.m3u8": HLS_PLAYLIST_TEMPLATE.format("other.ts"),
    "address.m3u8": HLS_PLAYLIST_TEMPLATE.format("http://127.0.0.1:{port}/other.ts"),
    "stream.sdp": "v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
    "concat:other.ts": "a name that FFmpeg would take for a protocol",
    "other%d.pgm": "a name that FFmpeg would take for a pattern",
}


@pytest.mark.parametrize("name", REFERENCING_FILES)
def test_input_cannot_open_referenced_files_or_urls(tmp_path, model, incident_frames, name):
    write_video(tmp_path / "other.ts", incident_frames[:20])
    for index in range(20):
        (tmp_path / f"other{index}.pgm").write_bytes(
            b"P5 320 240 255 " + incident_frames[0].tobytes()
        )
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(REFERENCING_FILES[name].format(port=server.getsockname()[1]))
        with pytest.raises(fastad.InputError, match=r"not a video|no frame"):
            fastad.detect(name, model)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
