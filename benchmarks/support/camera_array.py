"""Many simulated RTSP cameras, which one thread publishes to MediaMTX in real time."""

import threading
import time
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import count

import av

from tests.support.servers import PASSWORD, create_mediamtx, find_free_port


class CameraArray:
    """`camera_count` cameras that loop `video_path`, each from another keyframe.

    Attributes:
        urls: Each camera's URL, by name.
    """

    def __init__(self, video_path, camera_count):
        self._video_path, self._port = video_path, find_free_port()
        self.urls = {
            f"cam{index}": f"rtsp://guard:{PASSWORD}@127.0.0.1:{self._port}/cam{index}"
            for index in range(camera_count)
        }
        self._stop_event = threading.Event()

    @contextmanager
    def run(self, directory):
        """Publish until the block exits. MediaMTX is configured in `directory`."""
        with (
            create_mediamtx(directory, self._port, {name: {} for name in self.urls}),
            av.open(self._video_path) as source,
            ExitStack() as exit_stack,
        ):
            template, streams = source.streams.video[0], []
            self._fps = round(float(template.average_rate))
            packets = [(bytes(p), p.is_keyframe) for p in source.demux(template) if p.size]
            self._gop_length = [is_keyframe for _, is_keyframe in packets].index(True, 1)
            for name in self.urls:
                url = f"rtsp://127.0.0.1:{self._port}/{name}"
                output = av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"})
                streams.append(exit_stack.enter_context(output).add_stream_from_template(template))
                output.start_encoding()
            self._started_at = time.time()
            (thread := threading.Thread(target=self._publish, args=(packets, streams))).start()
            try:
                yield self
            finally:
                self._stop_event.set()
                thread.join()

    def find_keyframe_time(self, name, arrival_time):
        """Return the Unix time at which `name` sent the keyframe that came at `arrival_time`."""
        first_time = self._get_due_time(list(self.urls).index(name), 0)
        elapsed_seconds = arrival_time + 0.3 - first_time  # an estimated arrival may be early
        return first_time + elapsed_seconds - elapsed_seconds % (self._gop_length / self._fps)

    def _get_due_time(self, camera_index, frame_index):
        return self._started_at + (frame_index + camera_index / len(self.urls)) / self._fps

    def _publish(self, packets, streams):
        gop_count = len(packets) // self._gop_length
        for frame_index in count():
            for index, stream in enumerate(streams):
                if self._stop_event.wait(self._get_due_time(index, frame_index) - time.time()):
                    return
                offset = index * gop_count // len(streams) * self._gop_length
                data, is_keyframe = packets[(offset + frame_index) % len(packets)]
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe = stream, is_keyframe
                packet.pts = packet.dts = frame_index
                packet.time_base = Fraction(1, self._fps)
                stream.container.mux(packet)
