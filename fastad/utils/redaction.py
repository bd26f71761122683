"""Detection and redaction of network addresses, including mistyped ones.

Cameras and relays put secrets in the user info, the query and the path. Redaction therefore uses
allowlists: it shows only those parts of an address that are known not to be secret.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from fastad.utils.text import escape_unprintable, is_url

REDACTED = "***"

# The character class also matches transposed, dropped and doubled letters of rtsp, rtmp and http.
_SCHEME = r"(?:[hmprst]{3,6}|mqtts?|s?ftp|tcp|tls|udp|srt|ucx|wss?|file|onvif)"
_SCHEME_PREFIX = re.compile(rf"[\s'\"<]*{_SCHEME}(?:[:;][:;/\\]*|[/\\]+)", re.IGNORECASE)
_LITERAL_HOST = r"(?:\d{1,3}(?:\.\d{1,3}){3}|\[[\da-f:.]+(?:%\w+)?\]|localhost)"
_HOST_AND_PORT = re.compile(rf"(?P<host>{_LITERAL_HOST}|[\w.-]+)(?::(?P<port>\d{{0,5}}))?", re.I)
_DEFAULT_USER_NAMES = {"admin", "administrator", "root", "user"}
_MAX_PORT = 65535

_ADDRESS = re.compile(
    rf"""^[\s'"<]*{_SCHEME}(?:[:;]|//)
    | [a-z]{{2}}://
    | [:;].*@[\w\[]                     # user:password@host
    | @{_LITERAL_HOST}[:/]
    | ^/*[a-z\d][\w.-]*[a-z][\w.-]*:\d+/ | ^/*{_LITERAL_HOST}:\d
    | [?&]\w+=""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# These also match some relative paths.
_POSSIBLE_ADDRESS = re.compile(
    rf"""@ | /.*= | :// | :\d+/ | /.*\.m3u8 | {_LITERAL_HOST}
    | ^[^\w%]*[a-z][^/]*[:;]. | ^\W*{_SCHEME}\W
    | ^\W*[\w-]+(?:\.[\w-]+)*\.[a-z]{{2,}}/""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_FILE_NAME = re.compile(
    r"[^/]*\.(?:mp4|mkv|avi|mov|ts|dav|h?26[45]|csv|jsonl?|html|model|png)", re.IGNORECASE
)

# The words of vendors' stream paths, and common camera locations.
_PUBLIC_WORDS = (
    "amp|api|asf|av|avc|axis|cam|cameras?|cgi|bin|ch|channels?|chn|default|feed|flv|h|hd|hevc|high|"
    "hls|http|image|img|index|ipcam|isapi|jpe?g|live|low|m3u8|main|master|media|mjpe?g|mp4|mpd|"
    "mpeg|onvif|playlist|preview|primary|profile|realmonitor|rtsp|s|sd|sdp|secondary|smp|snapshot|"
    "stream|streaming|sub|tcp|tracks?|ts|unicast|video|"
    "back|desk|door|drive|driveway|east|entrance|front|garage|garden|gate|hall|lobby|north|office|"
    "parking|porch|rear|shop|side|site|south|street|west|yard"
)
_PUBLIC_NUMBER = r"(?<!\d)(?:\d{1,2}(?:0\d)?|26[45]|\d{3,4}(?:p|x\d{3,4}))(?!\d)"
# The next three patterns are compiled on first use, since most commands have no URL.
_PUBLIC_TEXT = rf"(?i)(?:{_PUBLIC_WORDS}|{_PUBLIC_NUMBER}|[_.-])*"
_MAX_PUBLIC_LENGTH, _MAX_PUBLIC_NUMBER_COUNT = 32, 3
# Query parameters whose values select a stream, and those whose names alone are shown.
_SELECTOR_KEY = (
    r"(?i)(?:cam|camera|ch|channel|chn|device|monitor|stream)?_?id|action|cam|camera|ch|channel|chn"
    r"|fps|monitor|name|profile|resolution|src|stream|streamtype|subtype|videocodec"
)
_CREDENTIAL_KEY = r"(?i)auth|key|p|pass|passwd|password|pwd|token|user|username|usr"
_WORD = re.compile(r"""\S*[^\s:;,.'")]""")  # without the punctuation that follows it
_COMPONENT = re.compile(r"(?P<separator>[/?&;#])(?P<key>[^/?&;#=]*)(?:=(?P<value>[^&]*))?")


def is_address(text: str) -> bool:
    """Return whether `text` is a URL or a mistyped URL, rather than a path or other value."""
    return is_url(text) or _matches_non_path(_ADDRESS, text)


def is_possible_address(text: str) -> bool:
    """Return whether `text` is an address, or a missing path that may be a URL without a scheme."""
    return is_address(text) or (
        not _FILE_NAME.fullmatch(text) and _matches_non_path(_POSSIBLE_ADDRESS, text)
    )


def is_valid_url(text: str) -> bool:
    """Return whether `text` has a scheme, and a host and port that are not part of a password."""
    if not is_url(text):
        return False
    authority, suffix = _split_authority(text.partition("://")[2])
    host = authority.rpartition("@")[2]
    has_split_password = "@" in suffix.partition("=")[0] and ":" in authority
    return _is_valid_host(host) and (_is_literal_host(host) or not has_split_password)


def redact_address(text: str) -> str:
    """Return `text` with each possible secret replaced by `***`.

    Args:
        text: One whole argument. It is returned unchanged unless `is_possible_address(text)`.
    """
    if not is_possible_address(text):
        return text
    scheme = match[0] if (match := _SCHEME_PREFIX.match(text)) else ""
    remainder = text.removeprefix(scheme)
    authority, suffix = _split_authority(remainder)
    user_info, _, host = authority.rpartition("@")
    if "@" in suffix and not (_is_literal_host(host) and "=" in suffix.partition("@")[0]):
        # The password may contain an unescaped delimiter, so the last @ may end the user info.
        user_info, _, remainder = remainder.rpartition("@")
        host, suffix = _split_authority(remainder)
        is_host_public = _is_literal_host(host)
    else:
        # A bare word may be the end of a password that the shell truncated at `&` or a space.
        is_bare_word = not suffix and not re.search("[.:]", host)
        is_host_public = _is_literal_host(host) or not (is_bare_word and (user_info or not scheme))
    if not (is_host_public and _is_valid_host(host)):
        return scheme + REDACTED
    prefix = f"{scheme}{REDACTED}@" if user_info else scheme
    return prefix + host + _redact_suffix(suffix, _is_public_text)


def get_stream_location(url: str) -> str:
    """Return the host, path and stream selectors of `url`, without its credentials.

    The path may contain a token, so the result must be hashed before it is shown or stored.
    """
    authority, suffix = _split_authority(url.partition("://")[2])
    return authority.rpartition("@")[2] + _redact_suffix(suffix, lambda text: "=" not in text)


def redact_message(message: str, arguments: Iterable[str] = ()) -> str:
    """Return `message` as one printable line, with the addresses in it redacted.

    Args:
        message: An error message.
        arguments: Command-line arguments that `message` may quote. They locate addresses that
            contain spaces, or that are too mistyped to detect within a sentence.
    """
    values = {re.sub(r"^(--[\w-]+=|-[a-zA-Z])", "", argument) for argument in arguments}
    for value in sorted(filter(is_possible_address, values), key=len, reverse=True):
        for variant in (repr(value)[1:-1], escape_unprintable(value), value, str(PurePath(value))):
            message = message.replace(variant, redact_address(value))
    return _WORD.sub(_redact_word, escape_unprintable(message))


def reject_addresses(*values: object) -> None:
    """Raise ValueError if one of `values`, or an item of one, is an address.

    As an output path it would put its secrets in a file name.
    """
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, str | PurePath) and is_address(text := str(item)):
                raise ValueError(
                    f"{redact_address(text)} is a network address, where a path or other value "
                    "is expected"
                )


def _redact_word(word: re.Match[str]) -> str:
    is_unredacted_address = REDACTED not in word[0] and is_address(word[0])
    return redact_address(word[0]) if is_unredacted_address else word[0]


def _matches_non_path(pattern: re.Pattern[str], text: str) -> bool:
    """Return whether `pattern` matches, unless `text` starts with an existing file or directory."""
    if os.path.lexists(text) or not pattern.search(os.path.splitdrive(text)[1]):
        return False
    parts = PurePath(text).parts
    root = PurePath(*parts[: 1 + PurePath(text).is_absolute()])
    return bool(_ADDRESS.search(root.name)) or not os.path.isdir(root)


def _split_authority(text: str) -> tuple[str, str]:
    """Split a URL without its scheme into the authority, and the path with the query."""
    authority = re.split("[/?#]", text, maxsplit=1)[0]
    return authority, text.removeprefix(authority)


def _is_valid_host(host_and_port: str) -> bool:
    match = _HOST_AND_PORT.fullmatch(host_and_port)
    if not match or int(match["port"] or 0) > _MAX_PORT:
        return False
    if re.search(r"\.\d+$", match["host"]):  # the @ between a password and an IP may be missing
        return _is_literal_host(match["host"])
    return not (match["port"] and match["host"].lower() in _DEFAULT_USER_NAMES)


def _is_literal_host(host_and_port: str) -> bool:
    return bool(re.fullmatch(rf"{_LITERAL_HOST}(?::\d+)?", host_and_port, re.IGNORECASE))


def _is_public_text(text: str) -> bool:
    return (
        len(text) <= _MAX_PUBLIC_LENGTH
        and len(re.findall(r"\d+", text)) <= _MAX_PUBLIC_NUMBER_COUNT
        and bool(re.fullmatch(_PUBLIC_TEXT, text))
    )


def _redact_suffix(suffix: str, is_allowed: Callable[[str], bool]) -> str:
    """Redact a path and query, except the segments and selector values that pass `is_allowed`."""

    def redact_component(component: re.Match[str]) -> str:
        separator, key, value = component.groups()
        is_selector = bool(re.fullmatch(_SELECTOR_KEY, key))
        is_known_key = value is not None and (is_selector or re.fullmatch(_CREDENTIAL_KEY, key))
        if not (is_known_key or (is_allowed if separator == "/" else _is_public_text)(key)):
            key = REDACTED
        if value is None:
            return separator + key
        return f"{separator}{key}={value if is_selector and is_allowed(value) else REDACTED}"

    return _COMPONENT.sub(redact_component, suffix)
