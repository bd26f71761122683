"""Escaping, sorting and URL detection for user-supplied text."""

import re
from collections.abc import Sequence

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # these start a formula in a spreadsheet cell
_REDACTED = "***"
_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
# An allowlist, because cameras use many different query keys for secrets.
_PUBLIC_QUERY_KEYS = {
    *("action", "cam", "camera", "ch", "channel", "chn", "fps", "profile", "resolution"),
    *("src", "stream", "streamtype", "subtype", "videocodec"),
}


def escape_unprintable(text: str) -> str:
    """Return `text` with line breaks, terminal controls and other unprintables escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular `noun`, like "1 file" or "1,440 files"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_truncated_list(items: Sequence[str], max_count: int = 3) -> str:
    """Format the first `max_count` of `items`, like "a, b, c and 2 more"."""
    omitted_count = len(items) - max_count
    return ", ".join(items[:max_count]) + f" and {omitted_count} more" * (omitted_count > 0)


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme and `://`."""
    return re.match(_SCHEME, text) is not None


def redact_url_for_state_key(text: str) -> str:
    """Mask the user info and query values of the first URL in `text`, for a state directory's key.

    Stored keys depend on the result, so it must not change. It keeps the URL's path, which may
    be secret: `fastad.utils.redaction` makes an address safe to show.
    """
    if not (scheme := re.search(_SCHEME, text)):
        return text
    # A password may contain any character, so mask up to the last @, even if it is in the query.
    user_info, at_sign, remainder = text[scheme.end() :].rpartition("@")
    if re.search("/.*=", user_info):  # this @ may be inside a value
        remainder = re.sub("^[^&]*", "", remainder)

    def redact_parameter(parameter: re.Match[str]) -> str:
        is_public = parameter[2].lower() in _PUBLIC_QUERY_KEYS and re.fullmatch(
            r"[\w.-]*", parameter[3]
        )
        return parameter[0] if is_public else f"{parameter[1]}{parameter[2]}={_REDACTED}"

    remainder = re.sub(r"(?<=[?&])[^=&]+(?=&|$)", _REDACTED, remainder)
    remainder = re.sub(r"([/?&;#])([^/?&;#=]*)=([^&]*)", redact_parameter, remainder)
    return text[: scheme.end()] + (f"{_REDACTED}@" if at_sign else "") + remainder


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with the suffix " (2)", " (3)" and so on added to each repetition."""
    return [
        f"{name} ({duplicate_count + 1})"
        if (duplicate_count := names[:index].count(name))
        else name
        for index, name in enumerate(names)
    ]


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `name` that orders 2.png before 10.png."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
