"""The demo scene as a live H.264 stream, with a model of its normal activity."""

import io
import itertools
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from typing import Any, override

import av
import numpy as np

from fastad.batch.fitting import fit
from fastad.core.config import NO_RECOGNITION, FitConfig
from fastad.core.watch_config import CameraConfig
from fastad.live.addresses import CameraAddress
from fastad.live.camera_specs import CameraSpec
from fastad.serve.demo.scene import FPS, FRAME_SIZE, NORMAL_PERIOD_SECONDS, Scene
from fastad.video.media_stream import MediaStream

DEMO_CAMERA_NAME = "Demo park"
_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": str(2 * FPS), "threads": "1"}
_PROBE_OPTIONS = {"probesize": "32", "fpsprobesize": "0"}


def create_demo_camera() -> CameraSpec:
    """Return the demo camera. Its model is trained here, so that it needs no warm-up."""
    scene = Scene(has_anomalies=False)
    frames = np.empty((NORMAL_PERIOD_SECONDS * FPS, *FRAME_SIZE[::-1]), np.uint8)
    for index in range(len(frames)):
        frames[index] = np.asarray(scene.render_frame(index / FPS).convert("L"))
    address, model = _DemoAddress(DEMO_CAMERA_NAME, ""), fit(frames, fps=FPS, jobs=1)
    return CameraSpec.create(address, CameraConfig(), FitConfig(), NO_RECOGNITION, model)


class _DemoAddress(CameraAddress):
    """A camera whose every connection plays the scene from its start, in real time."""

    @property
    @override
    def is_file(self) -> bool:
        return False

    @contextmanager
    @override
    def open(self, *args: Any, **kwargs: Any) -> Iterator[MediaStream]:
        with (
            closing(_encode_scene()) as chunks,
            av.open(_ChunkReader(chunks), "r", "flv", _PROBE_OPTIONS) as container,
        ):
            yield MediaStream(self.name, None, 0, container)


class _ChunkReader:
    """A file for PyAV that cannot seek, and whose content is `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending = chunks, b""

    def read(self, size: int) -> bytes:
        while not self._pending:
            self._pending = next(self._chunks)
        data, self._pending = self._pending[:size], self._pending[size:]
        return data


def _encode_scene() -> Generator[bytes]:
    """Yield the FLV data of each frame when it is due."""
    scene, buffer = Scene(), io.BytesIO()
    muxer_options = {"flush_packets": "1", "flvflags": "no_duration_filesize"}
    with av.open(buffer, "w", "flv", muxer_options) as container:
        stream = container.add_stream("h264", Fraction(FPS), _ENCODER_OPTIONS)
        stream.cctx.width, stream.cctx.height = FRAME_SIZE
        started_at = time.monotonic()
        for index in itertools.count():
            time.sleep(max(0, started_at + index / FPS - time.monotonic()))
            frame = av.VideoFrame.from_ndarray(np.asarray(scene.render_frame(index / FPS)), "rgb24")
            container.mux(stream.encode(frame))
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
