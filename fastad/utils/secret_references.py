"""Expansion of `${VARIABLE}` and `${file:PATH}`, which keep secrets out of a config file."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from fastad.errors import get_error_message

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:file:(?P<path>[^}]+)\}|(?P<variable>[A-Za-z_]\w*)\})?")
_CREDENTIALS = re.compile(r"[\w+.-]+://[^/]*@")


def expand_references(text: str, directory: Path) -> str:
    """Return `text` with each reference replaced by its value, and each `$${` by `${`.

    A value within the credentials of a URL is percent-encoded. A relative PATH is in `directory`.

    Raises:
        ValueError: A reference is malformed, or has no value. The message has no secret.
    """
    credentials = _CREDENTIALS.match(_REFERENCE.sub(lambda match: "x" * len(match[0]), text))
    credentials_span = range(text.find("://"), credentials.end()) if credentials else range(0)

    def get_value(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if variable := match["variable"]:
            if not (value := os.environ.get(variable)):
                raise ValueError(f"the environment variable {variable} is not set, or is empty")
        elif match["path"]:
            value = read_secret(directory / os.path.expanduser(os.path.expandvars(match["path"])))
        else:
            raise ValueError("expected ${VARIABLE} or ${file:PATH}; write $${ for a literal ${")
        return quote(os.fsencode(value), "") if match.start() in credentials_span else value

    return _REFERENCE.sub(get_value, text)


def read_secret(path: Path) -> str:
    """Return the text of `path` without its final line break, or raise ValueError."""
    try:
        value = path.read_text("utf-8-sig").strip("\r\n")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {get_error_message(error)}") from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    if not value:
        raise ValueError(f"{path} is empty")
    return value
