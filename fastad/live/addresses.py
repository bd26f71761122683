"""Parsing and opening of camera addresses: stream URLs, capture devices and files.

Addresses may contain credentials, so errors never include an unredacted one.
"""

import errno
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from operator import attrgetter
from urllib.parse import urlsplit

import av
from av.container import InputContainer
from av.stream import Discard

from fastad.errors import InputError, get_error_message
from fastad.live.http_client import HttpClient, LoginError
from fastad.live.playlists import PLAYLIST_FORMATS, PlaylistState, open_playlist, select_variant
from fastad.utils.files import sanitize_file_name
from fastad.utils.redaction import is_possible_address, is_valid_url, redact_address
from fastad.utils.text import is_url
from fastad.video.container import DEMUXER_OPTIONS, count_video_streams, list_video_streams
from fastad.video.media_stream import MediaStream, open_media

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
_DEVICE_FORMATS = ("v4l2", "avfoundation", "dshow")
_PROBE_OPTIONS = {"analyzeduration": "500000", "fpsprobesize": "0", **DEMUXER_OPTIONS}
_NETWORK_OPTIONS = {
    "protocol_whitelist": ",".join([*_SCHEMES, "rtp", "srtp", "tcp", "udp", "tls", "crypto"]),
    "rtsp_flags": "prefer_tcp",  # packet loss over UDP causes decoding artifacts
    "allowed_media_types": "video",
    "http_proxy": "none",  # any value that is not a URL overrides the environment variable
}
MALFORMED_URL_MESSAGE = (
    "no such file, and not a URL of the form rtsp://[USER:PASSWORD@]HOST[:PORT]/PATH "
    "with any / ? or # in PASSWORD %-encoded"
)


class AccessDeniedError(InputError):
    """The camera answered with status 401 or 403.

    Cameras lock an account after repeated failed logins, so callers must retry slowly.

    Args:
        name: Display name of the camera.
        http_status: Status code of the response.

    Attributes:
        is_unauthorized: The status was 401, so the credentials were rejected.
    """

    def __init__(self, name: str, http_status: int) -> None:
        self.is_unauthorized = http_status == HTTPStatus.UNAUTHORIZED
        subject = "the user name or password" if self.is_unauthorized else "access (status 403)"
        super().__init__(name, f"{subject} was refused")


@dataclass(frozen=True)
class CameraAddress:
    """The location and display name of one video track of a camera.

    Attributes:
        name: Display name, free of secrets.
        target: URL, device name or file path for FFmpeg. It may contain credentials.
        device_format: FFmpeg input format of a capture device, or None for a URL or file.
        insecure: Skip TLS certificate verification.
        legacy_name: Display name in release 0.2.0, which locates that release's state
            directory. It may contain a secret.
        track_index: Zero-based index among the source's video tracks.
    """

    name: str
    target: str = field(repr=False)
    device_format: str | None = None
    insecure: bool = False
    legacy_name: str = field(default="", repr=False)
    track_index: int = 0

    @classmethod
    def parse(
        cls, name: str, text: str, insecure: bool = False, legacy_name: str = ""
    ) -> CameraAddress:
        """Parse `text` as a URL, a device (`/dev/videoN` or `FORMAT:NAME`) or a file path.

        `name`, `insecure` and `legacy_name` set the attributes of the same names. The host of an
        RTSPS URL is added to the environment's `no_proxy` if a proxy is configured.

        Raises:
            ValueError: `text` is a URL with an unsupported scheme.
        """
        prefix, _, remainder = text.partition(":")
        if re.match(r"/dev/(video|v4l/)", text):
            return cls(name, text, "v4l2", legacy_name=legacy_name)
        if prefix in _DEVICE_FORMATS and not os.path.lexists(text):
            return cls(name, remainder, prefix, legacy_name=legacy_name)
        if is_url(text) and prefix.lower() not in _SCHEMES:
            raise ValueError(
                f"{redact_address(text)}: the URL scheme must be one of {', '.join(_SCHEMES)}"
            )
        target = f"{prefix.lower()}:{remainder}" if is_url(text) else text
        if target.startswith("rtsps:") and is_valid_url(target):
            _bypass_proxy(target)
        return cls(name, target, None, insecure, legacy_name)

    @property
    def file_stem(self) -> str:
        """The display name, sanitized for use in file and directory names."""
        return sanitize_file_name(self.name.rpartition("://")[2].removeprefix("***@"))

    @property
    def is_file(self) -> bool:
        """Whether `target` is a path. A malformed URL counts as one, so it is not retried."""
        return not (self.device_format or is_valid_url(self.target))

    def with_track(self, track_index: int) -> CameraAddress:
        """Return the address of video track `track_index`, with the track number in its name."""
        name = f"{self.name} (track {track_index + 1})"
        return replace(self, name=name, legacy_name=name, track_index=track_index)

    def count_tracks(self, media: MediaStream, playlist: PlaylistState) -> int:
        """Return the number of video tracks in `media`. Variants of `playlist` count as one."""
        if playlist.has_variants:
            return 1
        return (
            count_video_streams(self.target)
            if media.size_bytes
            else len(list_video_streams(media.container))
        )

    @contextmanager
    def open(
        self, timeout: float, playlist: PlaylistState | None = None, min_pixels: float = 0
    ) -> Iterator[MediaStream]:
        """Open the stream, device or file.

        Args:
            timeout: Connection timeout in seconds. FFmpeg's read timeout is 2 s longer, so that
                `DecodeSession` detects a stall first.
            playlist: Updated in place if the URL is an HLS or DASH playlist.
            min_pixels: Pixels per frame that the analysis needs; selects a playlist's variant.

        Yields:
            The selected video track.

        Raises:
            AccessDeniedError: The server answered with status 401 or 403.
            InputError: The source cannot be opened for another reason.
        """
        if self.is_file:
            if is_possible_address(self.target):
                raise InputError(self.name, MALFORMED_URL_MESSAGE)
            with open_media(self.target, self.name, self.track_index) as media:
                yield media
            return
        playlist = playlist or PlaylistState()
        try:
            container = self._connect(timeout, playlist)
        except av.HTTPUnauthorizedError:
            raise AccessDeniedError(self.name, HTTPStatus.UNAUTHORIZED) from None
        except av.HTTPForbiddenError:
            raise AccessDeniedError(self.name, HTTPStatus.FORBIDDEN) from None
        except LoginError as error:
            raise AccessDeniedError(self.name, error.status) from None
        except av.ExitError:
            raise InputError(
                self.name, f"no response within the timeout of {timeout:g} s"
            ) from None
        except (av.FFmpegError, OSError, ValueError) as error:
            raise InputError(self.name, self._describe_error(error)) from None
        with container:
            track_index = self._select_track(list_video_streams(container), playlist, min_pixels)
            media = MediaStream(self.name, None, 0, container, track_index)
            for stream in container.streams:  # audio packets would reset the read timeout
                if stream is not media.stream:
                    stream.discard = Discard.all
            yield media

    def _select_track(
        self, tracks: list[av.VideoStream], playlist: PlaylistState, min_pixels: float
    ) -> int:
        if self.track_index >= len(tracks):
            return self.track_index  # out of range; `MediaStream` raises the error
        if playlist.has_variants:
            return select_variant(tracks, min_pixels)
        # The order of `tracks` depends on which keyframes this connection happened to probe.
        return tracks.index(sorted(tracks, key=attrgetter("index"))[self.track_index])

    def _connect(self, timeout: float, playlist: PlaylistState) -> InputContainer:
        if self.target.startswith(("http:", "https:")):
            try:
                return self._connect_http(timeout)
            except av.ArgumentError:  # raised for a format outside `format_whitelist`
                client = HttpClient(self.target, timeout, self.insecure)
                return open_playlist(client, _PROBE_OPTIONS | _NETWORK_OPTIONS, timeout, playlist)
        options = (
            _PROBE_OPTIONS
            if self.device_format
            else _PROBE_OPTIONS | _NETWORK_OPTIONS | self._get_tls_options()
        )
        return av.open(
            self.target, "r", self.device_format, options, timeout=(timeout, timeout + 2)
        )

    def _connect_http(self, timeout: float) -> InputContainer:
        """Open an HTTP(S) stream that is not a playlist.

        Redirects from HTTPS are resolved by `HttpClient`, because FFmpeg allows a TLS downgrade.
        """
        options = _PROBE_OPTIONS | _NETWORK_OPTIONS | self._get_tls_options()
        options["format_whitelist"] = ",".join(av.formats_available - PLAYLIST_FORMATS)
        if is_https := self.target.startswith("https:"):
            options["max_redirects"] = "0"
        open_url = partial(av.open, mode="r", options=options, timeout=(timeout, timeout + 2))
        try:
            return open_url(self.target)
        except av.FFmpegError as error:
            if not (is_https and error.errno == errno.EIO):  # a redirect, or a TLS failure
                raise
            try:
                url = HttpClient(self.target, timeout, self.insecure).resolve_redirects()
            except ssl.SSLError, ConnectionError, TimeoutError:
                raise error from None
        return open_url(url)

    def _get_tls_options(self) -> dict[str, str]:
        """Return FFmpeg's TLS options. Its default CA path is that of its build machine."""
        if self.insecure:
            return {"tls_verify": "0"}
        ca_file = ssl.get_default_verify_paths().cafile
        return {"tls_verify": "1"} | ({"ca_file": ca_file} if ca_file else {})

    def _describe_error(self, error: Exception) -> str:
        """Return the message for `error`. FFmpeg reports a failed TLS handshake only as EIO."""
        is_tls_verified = (
            self.target.startswith(("rtsps:", "https:", "rtmps:")) and not self.insecure
        )
        if is_tls_verified and getattr(error, "errno", None) == errno.EIO:
            return "the TLS certificate is not trusted, or the TLS handshake failed; see --insecure"
        return get_error_message(error)


def _bypass_proxy(url: str) -> None:
    """Add the host of `url` to `no_proxy`; FFmpeg passes no proxy option to its RTSP client."""
    hosts = os.environ.get("no_proxy", "").replace(",", " ").split()
    if "http_proxy" in os.environ and (host := urlsplit(url).hostname or "") not in hosts:
        os.environ["no_proxy"] = ",".join([*hosts, host])
