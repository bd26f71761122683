"""A simulated camera that publishes a video file to an RTSP server in real time, in a loop.

It appends the Unix time at which each repetition starts to a log file.
"""

import sys
import time

import av


def publish_stream(video_path, url, log_path):
    with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
        output_stream, pts_offset, started_at = None, 0, None
        while True:
            with av.open(video_path) as source:
                source_stream = source.streams.video[0]
                output_stream = output_stream or output.add_stream_from_template(source_stream)
                output.start_encoding()
                started_at = started_at or time.time()
                with open(log_path, "a") as file:
                    print(started_at + float(pts_offset * source_stream.time_base), file=file)
                for packet in filter(lambda packet: packet.size, source.demux(source_stream)):
                    packet.pts, packet.dts = packet.pts + pts_offset, packet.dts + pts_offset
                    time.sleep(
                        max(
                            0,
                            started_at + float(packet.dts * source_stream.time_base) - time.time(),
                        )
                    )
                    packet.stream = output_stream
                    output.mux(packet)
                pts_offset += source_stream.duration


if __name__ == "__main__":
    publish_stream(*sys.argv[1:])
