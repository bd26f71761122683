"""Immutable settings of `watch` and `serve`, which are validated on construction.

A field's name is also that of its keyword argument, its flag and its key in a config file.
"""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastad.core.config import check_positive
from fastad.core.schedule import Schedule
from fastad.defaults import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    DEFAULT_TIMEOUT_SECONDS,
    DEFAULT_WARM_UP_SECONDS,
)
from fastad.errors import ConfigError
from fastad.utils.files import StrPath
from fastad.utils.hosts import is_loopback_host, is_valid_host
from fastad.utils.quantities import BYTES_BY_UNIT, SECONDS_BY_UNIT, parse_quantity
from fastad.utils.redaction import reject_addresses
from fastad.utils.secret_references import read_secret
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, parse_timecode

PASSWORD_REQUIRED_PROBLEM = (
    "is reachable from other machines, so it requires a password: "
    "set FASTAD_PASSWORD, or password in the config file's [server]"
)
_MIN_PASSWORD_LENGTH = 8
_PUBLIC_URL = r"(?a)https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?(?:/[\w./~%-]*)?"


@dataclass(frozen=True, kw_only=True)
class WatchConfig:
    """Settings that all cameras of a process share. `Watch` documents each one.

    Raises:
        ValueError: A value is out of range, or is a network address instead of a path.
    """

    state: StrPath | None = None
    index: StrPath | None = None
    embed: bool = False
    send_notices: bool = False
    home_assistant: str | None = field(default=None, repr=False)  # may hold credentials
    public_url: str | None = None
    clips: StrPath | None = None
    lead: float | str = CLIP_PADDING_SECONDS
    draw: bool = False
    max_age: str | None = None
    max_size: str | None = None
    padding_seconds: float = field(init=False)  # `lead`, parsed
    max_age_seconds: float = field(init=False)  # inf if there is no limit
    max_size_bytes: float = field(init=False)

    def __post_init__(self) -> None:
        reject_addresses(self.state, self.index, self.clips, self.lead, self.max_age, self.max_size)
        object.__setattr__(self, "padding_seconds", _parse_seconds("lead", self.lead))
        for name, text, parsed_name, factors_by_unit in (
            ("max_age", self.max_age, "max_age_seconds", SECONDS_BY_UNIT),
            ("max_size", self.max_size, "max_size_bytes", BYTES_BY_UNIT),
        ):
            try:
                limit = math.inf if text is None else parse_quantity(text, factors_by_unit)
            except ValueError as error:
                raise ConfigError(name, str(error)) from None
            object.__setattr__(self, parsed_name, limit)
        if self.public_url is not None and not re.fullmatch(_PUBLIC_URL, self.public_url):
            raise ConfigError("public_url", "must have the form http[s]://HOST[:PORT][/PATH]")


@dataclass(frozen=True, kw_only=True)
class CameraConfig:
    """Settings of one camera's connection and receivers. `Watch` documents each one.

    Raises:
        ValueError: A value is out of range.
    """

    warm_up: float = DEFAULT_WARM_UP_SECONDS
    webhook: str | Sequence[str] | None = field(default=None, repr=False)  # may hold credentials
    mqtt: str | Sequence[str] | None = field(default=None, repr=False)
    notify: str | Sequence[str] | None = field(default=None, repr=False)
    send_pictures: bool = False
    schedule: str | Sequence[str] = ()
    cooldown: float | str = 0.0
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    insecure: bool = False
    speed: float = 1.0
    fps: float | None = None
    parsed_schedule: Schedule = field(init=False)
    cooldown_seconds: float = field(init=False)  # `cooldown`, parsed

    def __post_init__(self) -> None:
        for name, seconds in (("timeout", self.timeout), ("warm_up", self.warm_up)):
            if not 1 <= seconds < math.inf:
                raise ConfigError(name, f"must be finite and at least 1 second, got {seconds}")
        if not self.speed > 0:
            raise ConfigError("speed", f"must be greater than 0, got {self.speed}")
        check_positive("fps", self.fps)
        reject_addresses(self.schedule, self.cooldown)
        object.__setattr__(self, "parsed_schedule", Schedule.parse(self.schedule))
        object.__setattr__(self, "cooldown_seconds", _parse_seconds("cooldown", self.cooldown))


def _parse_seconds(name: str, timecode: float | str) -> float:
    try:
        return parse_timecode(timecode)
    except ValueError:
        raise ConfigError(name, f"must be seconds, MM:SS or HH:MM:SS, got {timecode!r}") from None


def _read_default_password() -> str | None:
    if path := os.environ.get("FASTAD_PASSWORD_FILE"):
        return read_secret(Path(path))
    return os.environ.get("FASTAD_PASSWORD")


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """Settings of the HTTP server.

    Attributes:
        host: The address to listen on.
        port: The TCP port, or 0 for any free one.
        password: What a client must present, or None. The default is from the environment.
        allowed_hosts: Further names by which clients reach the server.
        teach: Whether an Incident verdict teaches its camera's ranker.

    Raises:
        ValueError: A value is invalid, or other machines could connect without a password.
    """

    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    password: str | None = field(default_factory=_read_default_password, repr=False)
    allowed_hosts: Sequence[str] = ()
    teach: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise ConfigError("port", f"must be from 0 to 65535, got {self.port}")
        for name, hosts in (("host", [self.host]), ("allowed_hosts", self.allowed_hosts)):
            if not all(map(is_valid_host, hosts)):
                raise ConfigError(name, "takes a host name or an IP address, with no port")
            if self.password is None and not all(map(is_loopback_host, hosts)):
                raise ConfigError(name, PASSWORD_REQUIRED_PROBLEM)
        if self.password is not None and len(self.password) < _MIN_PASSWORD_LENGTH:
            raise ConfigError("password", f"must have at least {_MIN_PASSWORD_LENGTH} characters")
