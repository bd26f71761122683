"""The sessions of browsers that have logged in."""

import hmac
import os
import secrets
import time
import zlib
from contextlib import suppress
from pathlib import Path

from fastad.utils.files import get_default_state_directory

SESSION_SECONDS = 30 * 24 * 3600


class SessionStore:
    """Keeps each session as an empty file, named by the HMAC of its token and the password.

    A new password therefore ends all sessions, and neither a cookie nor a backup of the files
    helps to guess the password or to log in.

    Args:
        state_directory: The server's directory. If it is read-only, fastad's configuration
            directory is used.
        password: The server's password.

    Attributes:
        cookie_name: A name that depends on `state_directory`, since browsers share their cookies
            between a host's ports.
    """

    def __init__(self, state_directory: Path, password: str) -> None:
        checksum = zlib.crc32(os.fsencode(state_directory.resolve()))
        self.cookie_name = f"fastad_session_{checksum:08x}"
        if not os.access(state_directory, os.W_OK):
            state_directory = get_default_state_directory()
        self._directory, self._password = state_directory / ".sessions", os.fsencode(password)
        self._unsaved_start_times: dict[Path, float] = {}  # a full disk must not prevent a login

    def create_session(self) -> str:
        """Start a session, delete the expired ones, and return its token."""
        path = self._get_path(token := secrets.token_urlsafe())
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            for expired_path in filter(self._is_expired, self._directory.iterdir()):
                expired_path.unlink(missing_ok=True)
            path.touch()
        except OSError:
            self._unsaved_start_times[path] = time.time()
        return token

    def has_session(self, token: str) -> bool:
        """Return whether `token` is that of a current session."""
        return not self._is_expired(self._get_path(token))

    def delete_session(self, token: str) -> None:
        """End the session of `token`, if there is one."""
        self._unsaved_start_times.pop(path := self._get_path(token), None)
        with suppress(OSError):
            path.unlink()

    def _get_path(self, token: str) -> Path:
        return self._directory / hmac.digest(token.encode(), self._password, "sha256").hex()

    def _is_expired(self, path: Path) -> bool:
        try:
            start_time = path.stat().st_mtime
        except OSError:
            start_time = self._unsaved_start_times.get(path, 0)
        return time.time() > start_time + SESSION_SECONDS
