"""Loopback cameras whose faults a test controls: an RTSP server and a live HLS playlist."""

import math
import re
import socket
import struct
import threading
import time
from base64 import b64encode
from contextlib import closing, contextmanager, suppress

import av

import fastad
from fastad.scoring.detector import Detector
from tests.support.media import write_video

RTP_CLOCK_RATE_HZ = 90_000


def collect_messages(watch, is_last, timeout=40):
    """Return the messages of `watch`, which stops once `is_last(message)` is true."""
    messages, timer = [], threading.Timer(timeout, watch.stop)
    timer.start()
    with closing(iter(watch)) as iterator:
        for message in iterator:
            messages.append(message)
            if is_last(message):
                watch.stop()
    timer.cancel()
    return messages


def get_message_kind(message):
    """Return a notice's kind or an alert's state."""
    return message.state if isinstance(message, fastad.Alert) else message.kind


def get_closed_alerts(messages):
    return [message for message in messages if get_message_kind(message) == "closed"]


def send_response(request, body=b"", status=200, **headers):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body)} | headers).items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def encode_segments(path, frames, frames_per_segment):
    """Return `frames` as consecutive MPEG-TS segments, at 10 frames per second."""
    options = {"preset": "ultrafast", "g": str(frames_per_segment), "qp": "15"}
    data = write_video(path, frames, options=options).read_bytes()
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.is_keyframe]
    tables, end_offsets = data[: offsets[0]], [*offsets[1:], len(data)]
    return [tables + data[start:end] for start, end in zip(offsets, end_offsets, strict=True)]


def format_playlist(segment_names, segment_seconds, first_index=0, footer=""):
    header = (
        f"#EXTM3U\n#EXT-X-TARGETDURATION:{segment_seconds}\n#EXT-X-MEDIA-SEQUENCE:{first_index}\n"
    )
    return (
        header + "".join(f"#EXTINF:{segment_seconds},\n{name}\n" for name in segment_names) + footer
    ).encode()


class LivePlaylist:
    """An HLS request handler that lists the last three of the first `segment_count` segments.

    Attributes:
        segment_count: Number of segments published so far.
        footer: Text appended to the playlist, such as the end tag.
        missing_indexes: Segments that are answered with status 404.
    """

    def __init__(self, segments, segment_seconds, segment_count):
        self._segments = segments
        self._segment_seconds = segment_seconds
        self.segment_count = segment_count
        self.footer, self.missing_indexes = "", set()

    def __call__(self, request):
        if match := re.fullmatch(r"/(\d+)\.ts", request.path):
            status = 404 if int(match[1]) in self.missing_indexes else 200
            return send_response(request, self._segments[int(match[1])], status)
        indexes = range(self.segment_count)[-3:]
        names = [f"{index}.ts" for index in indexes]
        send_response(
            request, format_playlist(names, self._segment_seconds, indexes[0], self.footer)
        )


def read_nal_units(path):
    """Return the presentation time and the H.264 NAL units of each packet of an MPEG-TS file."""
    with av.open(path) as container:
        return [
            (float(packet.pts * packet.time_base), re.split(b"\0?\0\0\1", bytes(packet))[1:])
            for packet in container.demux()
            if packet.size
        ]


@contextmanager
def run_rtsp_server(packets, delays):
    """Yield the URL of a camera that sends `packets`, as from `read_nal_units`, to one client.

    It waits for the matching item of `delays`, in seconds, before each packet.
    """
    parameter_sets = [nal_unit for nal_unit in packets[0][1] if nal_unit[0] & 31 in (7, 8)]
    sdp = (
        "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 "
        f"sprop-parameter-sets={b','.join(map(b64encode, parameter_sets)).decode()}\r\n"
    )

    def handle_requests(connection, reader):
        while header := b"".join(iter(lambda: reader.readline().strip(), b"")).decode():
            body = sdp if header.startswith("DESCRIBE") else ""
            sequence_number = re.search(r"CSeq: (\d+)", header)[1]
            connection.sendall(
                f"RTSP/1.0 200 OK\r\nCSeq: {sequence_number}\r\nSession: 1\r\n"
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            if header.startswith("PLAY"):
                return

    def send_packets(connection):
        sequence_number = 0
        for (seconds, nal_units), delay in zip(packets, delays, strict=True):
            time.sleep(delay)
            for index, nal_unit in enumerate(nal_units, 1):
                sequence_number += 1
                payload_type = 96 | (index == len(nal_units)) << 7
                timestamp = round(seconds * RTP_CLOCK_RATE_HZ) % 2**32
                rtp_packet = (
                    struct.pack(">BBHII", 128, payload_type, sequence_number, timestamp, 1)
                    + nal_unit
                )
                connection.sendall(struct.pack(">cBH", b"$", 0, len(rtp_packet)) + rtp_packet)

    def serve_client():
        with suppress(OSError), listener.accept()[0] as connection:
            with connection.makefile("rb") as reader:
                handle_requests(connection, reader)
            send_packets(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(40)
        (thread := threading.Thread(target=serve_client)).start()
        yield f"rtsp://127.0.0.1:{listener.getsockname()[1]}/cam"
        thread.join()


def get_notice_texts(notices, kind):
    return [notice.text for notice in notices if getattr(notice, "kind", None) == kind]


def collect_alerts_and_notices(*arguments, **options):
    """Run a `Watch` to its end, unpaced by default, and return its alerts and its notices."""
    messages = list(fastad.Watch(*arguments, **{"speed": math.inf} | options))
    return (
        [message for message in messages if isinstance(message, message_class)]
        for message_class in (fastad.Alert, fastad.Notice)
    )


def get_closed_events(alerts):
    for alert_id in {alert.id for alert in alerts}:
        assert [alert.state for alert in alerts if alert.id == alert_id] == ["open", "closed"]
    return [alert.event for alert in alerts if alert.state == "closed"]


def stall_tracker_once(monkeypatch, seconds):
    push, pending_stalls = Detector.add_frame, [seconds]

    def push_after_stall(self, frame):
        time.sleep(pending_stalls.pop() if pending_stalls else 0)
        push(self, frame)

    monkeypatch.setattr(Detector, "add_frame", push_after_stall)
