"""Camera display names and state directories: free of secrets, unique and stable across runs."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fastad.catalog.cache_store import compute_json_digest
from fastad.core.recording import compute_id
from fastad.errors import FastadError, get_error_message
from fastad.live.addresses import CameraAddress
from fastad.utils.redaction import (
    REDACTED,
    get_stream_location,
    is_address,
    is_valid_url,
    redact_address,
)
from fastad.utils.text import deduplicate_names, is_url, redact_url_for_state_key


def parse_addresses(
    urls: Sequence[str], names: Sequence[str], insecure: bool
) -> list[CameraAddress]:
    """Return a `CameraAddress` with a unique name for each of `urls`.

    Args:
        urls: URLs, devices or file paths.
        names: A name for each of `urls`, or empty to derive the names from `urls`.
        insecure: Skip TLS certificate verification.

    Raises:
        ValueError: `urls` is empty or has an unsupported scheme, or `names` does not have one
            distinct name per URL.
    """
    if not urls:
        raise ValueError("urls must contain at least one camera")
    if (names and len({*names}) != len(urls)) or len(names) > len(urls):
        raise ValueError(
            "names must be empty or have one distinct name per camera "
            f"(cameras: {len(urls)}, names: {len(names)}, distinct names: {len({*names})})"
        )
    if names:
        display_names = [_get_url_name(name) if is_address(name) else name for name in names]
    else:
        has_address = any(map(is_address, urls))
        display_names = [_get_default_name(url, has_address) for url in urls]
    legacy_names = deduplicate_names([redact_url_for_state_key(name) for name in names or urls])
    return [
        CameraAddress.parse(name, url, insecure, legacy_name)
        for name, url, legacy_name in zip(
            deduplicate_names(display_names), urls, legacy_names, strict=True
        )
    ]


def compute_camera_id(name: str, frame_size: tuple[int, int]) -> str:
    """Return the ID in an index of the live camera `name`, with (width, height) `frame_size`."""
    return compute_id("{} {}x{}".format(name, *frame_size).encode(errors="surrogatepass"))


def compute_state_digest(address: CameraAddress, settings: object) -> str:
    """Return a hash of the camera at `address` and its JSON `settings`, without its password."""
    target = address.target
    location = os.path.abspath(target) if address.is_file else redact_url_for_state_key(target)
    return compute_json_digest([address.name, location, settings])


def resolve_state_directory(root_directory: Path, address: CameraAddress, settings: object) -> Path:
    """Return the camera's state directory, which does not depend on its password.

    Release 0.2.0 named the directory after the URL's whole path. One with such a name is renamed.

    Args:
        root_directory: The parent of all cameras' state directories.
        address: The camera.
        settings: The fit options that affect scores, as JSON values.

    Raises:
        FastadError: The 0.2.0 directory cannot be renamed.
    """
    digest = compute_state_digest(address, settings)
    directory = root_directory / f"{address.file_stem}-{digest[:8]}"
    legacy_address = replace(address, name=address.legacy_name)
    legacy_digest = compute_state_digest(legacy_address, settings)
    legacy_directory = root_directory / f"{legacy_address.file_stem}-{legacy_digest[:8]}"
    if os.path.isdir(legacy_directory) and not directory.exists():
        try:
            legacy_directory.rename(directory)
        except OSError as error:
            message = f"cannot rename the state directory of {address.name} to {directory}"
            raise FastadError(f"{message}: {get_error_message(error)}") from None
    return directory


def _get_default_name(url: str, has_address: bool) -> str:
    if CameraAddress.parse("", url).device_format and "://" not in url:
        return url
    # Beside an address, a bare word may be part of a password that was split at a space.
    is_missing_file = not (is_url(url) or os.path.lexists(url))
    if has_address and is_missing_file and not re.search(r"[/.]", url):
        return REDACTED
    return _get_url_name(url)


def _get_url_name(url: str) -> str:
    """Redact `url`, and append a hash if that hides the part that identifies the stream."""
    name = redact_address(url)
    if not is_valid_url(url) or name.endswith(location := get_stream_location(url)):
        return name
    # The hash is slow and short, so that it does not help to guess a token.
    digest = hashlib.scrypt(os.fsencode(location), salt=b"fastad", n=2**14, r=8, p=1, dklen=3)
    return f"{name}#{digest.hex()}"
