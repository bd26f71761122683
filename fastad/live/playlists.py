"""HLS and DASH playlists. FFmpeg demuxes them, and an `HttpClient` fetches their files."""

import io
import re
import time
from base64 import b64encode
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urljoin

import av
from av.container import InputContainer

from fastad.live.http_client import HttpClient, LoginError, TlsDowngradeError

PLAYLIST_FORMATS = {"hls", "dash"}
# Without these, FFmpeg's HLS demuxer treats custom I/O objects as its own HTTP connections.
_CUSTOM_IO_OPTIONS = {"http_persistent": "0", "http_multiple": "0"}
_LIVE_START_SEGMENT_COUNT = 3  # FFmpeg starts this far before the end of a live playlist
_MAX_SEGMENT_SECONDS = 600.0
_RETRY_DELAY_SECONDS = 0.5
_MAX_KEYFRAME_COUNT = 4096
_PTS_MODULUS = 2**33  # MPEG-TS wraparound; FFmpeg unwraps PTS separately for each connection
_END_TAG = b"#EXT-X-ENDLIST"
_NUMBER_PATTERN = r"(\d+(?:\.\d+)?)"
_SEGMENT_DURATION_PATTERN = re.compile(
    rf'(?:#EXT-X-TARGETDURATION:\s*|maxSegmentDuration="PT){_NUMBER_PATTERN}'
)


@dataclass
class PlaylistState:
    """The state of one camera's playlist across connections. Other streams leave it unchanged.

    Attributes:
        segment_seconds: Target duration of a segment.
        backlog_seconds: Past footage that a new connection to a live playlist starts with.
        is_finished: The playlist has an end tag, so it is a recording.
        has_variants: Its video streams are alternative encodings of one view.
        lost_segment_count: Segments that could not be fetched on the current connection.
    """

    segment_seconds: float = 0.0
    backlog_seconds: float = 0.0
    is_finished: bool = False
    has_variants: bool = False
    lost_segment_count: int = 0
    _keyframe_ids: deque[tuple[int, int]] = field(
        default_factory=lambda: deque(maxlen=_MAX_KEYFRAME_COUNT)
    )

    @property
    def max_wait_seconds(self) -> float:
        """The maximum normal interval between segments.

        RFC 8216 allows 1.5 target durations, and polling adds half of one.
        """
        return 2 * self.segment_seconds

    @property
    def was_live(self) -> bool:
        """Whether a keyframe has been read while the playlist was live."""
        return bool(self._keyframe_ids)

    def record_keyframe(self, packet: av.Packet) -> None:
        """Record that `packet`, a keyframe of a live playlist, was read."""
        self._keyframe_ids.append(_get_packet_id(packet))

    def is_new_keyframe(self, packet: av.Packet) -> bool:
        """Return whether `packet` is a keyframe that no earlier connection has read."""
        return packet.is_keyframe and _get_packet_id(packet) not in self._keyframe_ids


def describe_lost_segments(count: int) -> str:
    """Return the message for `count` lost segments."""
    return f"segments that could not be fetched: {count}"


def open_playlist(
    client: HttpClient, options: dict[str, str], timeout: float, state: PlaylistState
) -> InputContainer:
    """Open the playlist at `client.url`.

    Args:
        client: Fetches the playlist, its segments and their keys.
        options: FFmpeg demuxer options.
        timeout: Seconds allowed for a read, in addition to the wait for the next segment.
        state: Updated in place from the playlist.

    Raises:
        OSError: A fetch failed, and FFmpeg cannot start without it.
    """
    loader = _PlaylistLoader(client, state)
    playlist = loader.load_root()
    read_timeout = timeout + state.max_wait_seconds + 2
    try:
        container = av.open(
            playlist,
            "r",
            None,
            options | _CUSTOM_IO_OPTIONS,
            timeout=read_timeout,
            io_open=loader.open,
        )
    except av.FFmpegError as error:
        raise loader.last_error or error from None
    if state.has_variants:  # those segments may belong to a variant that is not read
        state.lost_segment_count = 0
    loader.retry_seconds = min(timeout, state.segment_seconds)
    return container


def select_variant(streams: list[av.VideoStream], min_pixels: float) -> int:
    """Return the index of the smallest of `streams` with `min_pixels` per frame, or the largest."""
    pixel_counts = [
        stream.cctx.width * stream.cctx.height if stream.cctx else -1 for stream in streams
    ]
    return pixel_counts.index(
        min(
            (pixel_count for pixel_count in pixel_counts if pixel_count >= min_pixels),
            default=max(pixel_counts),
        )
    )


class _PlaylistLoader:
    """Fetches the playlists and segments of one connection for FFmpeg.

    Attributes:
        retry_seconds: How long a failed fetch is retried.
        last_error: The most likely cause if FFmpeg fails.
    """

    def __init__(self, client: HttpClient, state: PlaylistState) -> None:
        self._client, self._state = client, state
        self._requires_tls = False
        self._was_live = state.was_live
        self._playlist_urls = set[str]()
        self.retry_seconds = 0.0
        self.last_error: OSError | None = None

    def load_root(self) -> io.BytesIO:
        """Fetch and return the top-level playlist, and update the state from it."""
        root_playlist = self._fetch(self._client.url, {})
        self._requires_tls = root_playlist.name.startswith("https:")
        self._playlist_urls.add(root_playlist.name)
        text, state = root_playlist.getvalue().decode(errors="replace"), self._state
        variant_urls = re.findall(r"^#EXT-X-STREAM-INF.*\s+(?:#.*\s+)*(.*\S)", text, re.MULTILINE)
        state.has_variants = bool(variant_urls) or "<MPD" in text
        for url in variant_urls:  # all have the same target duration
            with suppress(OSError):
                text = (
                    self._fetch(urljoin(root_playlist.name, url), {})
                    .getvalue()
                    .decode(errors="replace")
                )
                break
        state.is_finished = _END_TAG.decode() in text
        duration_match = _SEGMENT_DURATION_PATTERN.search(text)
        state.segment_seconds = (
            min(float(duration_match[1]), _MAX_SEGMENT_SECONDS) if duration_match else 0.0
        )
        durations = re.findall(rf"#EXTINF:\s*{_NUMBER_PATTERN}", text)
        state.backlog_seconds = sum(map(float, durations[-_LIVE_START_SEGMENT_COUNT:]))
        state.lost_segment_count = 0
        return root_playlist

    def open(self, url: str, flags: int, options: dict[str, str]) -> io.BytesIO:
        """Fetch `url` as PyAV's `io_open` callback, which must not raise.

        `flags` is unused, and `options` holds any byte range and AES key. A failed fetch returns
        an empty file.
        """
        deadline = time.monotonic() + self.retry_seconds
        while True:
            try:
                return self._fetch(url, options)
            except OSError as error:
                self.last_error = error
                if isinstance(error, LoginError) or time.monotonic() >= deadline:
                    self._state.lost_segment_count += url not in self._playlist_urls
                    return io.BytesIO()
            time.sleep(_RETRY_DELAY_SECONDS)

    def _fetch(self, url: str, options: dict[str, str]) -> io.BytesIO:
        plain_url, headers = url.removeprefix("crypto+"), {}
        if self._requires_tls and not plain_url.lower().startswith("https:"):
            raise TlsDowngradeError
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        file = self._client.fetch(plain_url, headers)
        data, name = file.getvalue(), file.name
        if plain_url != url:
            self.last_error = OSError(
                "the segments are encrypted, and the playlist's key does not decrypt them"
            )
            file = io.BytesIO(_decrypt_segment(data, options["key"], options["iv"]))
        elif data.startswith(b"#EXTM3U"):
            self._playlist_urls.add(url)
            if self._was_live:  # FFmpeg would replay a finished playlist from its start
                file = io.BytesIO(data.replace(_END_TAG, b""))
        file.name = name
        return file


def _decrypt_segment(data: bytes, key: str, iv: str) -> bytes:
    """Decrypt AES-128 with FFmpeg's crypto protocol. `key` and `iv` are hexadecimal."""
    url = f"crypto:data:application/octet-stream;base64,{b64encode(data).decode()}"
    options = {"key": key, "iv": iv, "protocol_whitelist": "crypto,data"}
    try:
        with av.open(url, "r", "data", options) as container:
            return b"".join(map(bytes, container.demux()))
    except av.FFmpegError:
        raise OSError("the segments are encrypted and cannot be decrypted") from None


def _get_packet_id(packet: av.Packet) -> tuple[int, int]:
    return (packet.pts or 0) % _PTS_MODULUS, packet.size
