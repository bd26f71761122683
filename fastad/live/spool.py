"""On-disk storage of a sink's undelivered messages, as JSON files with optional pictures."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fastad.utils.files import reserve_temp_path


class Spool:
    """The message files in `directory`. File names are unique, so processes may share it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._sequence_number = 0
        self._unsynced_paths: list[Path] = []

    def list_paths(self) -> list[Path]:
        """Return the message files, oldest first."""
        paths = sorted(self.directory.glob(f"{'[0-9]' * 20}-*.json"))
        if paths:  # new files must sort last even if the clock was set back
            self._sequence_number = max(self._sequence_number, int(paths[-1].name[:20]))
        return paths

    def list_sibling_directories(self) -> Iterator[Path]:
        """Yield the non-empty spools of other addresses on the same host and port."""
        prefix = self.directory.name.rpartition("-")[0]
        for directory in self.directory.parent.glob(f"{prefix}-{'?' * 12}"):
            if directory != self.directory and any(directory.glob("*.json")):
                yield directory

    def write_message(self, payload: str) -> Path:
        """Write `payload` atomically and return its path. `sync_messages` does the fsync."""
        self._sequence_number = max(self._sequence_number + 1, time.time_ns())
        path = self.directory / f"{self._sequence_number:020d}-{os.urandom(4).hex()}.json"
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.replace_message(path, payload)
        return path

    def replace_message(self, path: Path, payload: str) -> None:
        """Make `payload` the message at `path`."""
        self._write_file(path, payload.encode())

    def write_picture(self, path: Path, picture: bytes) -> None:
        """Store the JPEG `picture` beside the message at `path`."""
        self._write_file(path.with_suffix(".jpg"), picture)

    def read_picture(self, path: Path) -> bytes | None:
        """Return the picture of the message at `path`, or None if it has no readable one."""
        with suppress(OSError):
            return path.with_suffix(".jpg").read_bytes()
        return None

    def delete_message(self, path: Path) -> None:
        """Delete the message at `path` and its picture."""
        path.with_suffix(".jpg").unlink(missing_ok=True)
        path.unlink()

    def read_message(self, path: Path) -> str:
        """Return the payload stored at `path`.

        Raises:
            OSError: The file cannot be read.
            ValueError: The file is not valid JSON.
        """
        json.loads(payload := path.read_text(encoding="utf-8"))
        return payload

    def sync_messages(self) -> None:
        """Flush the new files that still exist, so that they survive a power failure too."""
        with suppress(IndexError):  # two threads may drain the list
            while True:
                with suppress(OSError), open(self._unsynced_paths.pop(), "r+b") as file:
                    os.fsync(file.fileno())

    def _write_file(self, path: Path, data: bytes) -> None:
        with reserve_temp_path(path, path) as temp_path:
            temp_path.write_bytes(data)
            temp_path.replace(path)
        self._unsynced_paths.append(path)
