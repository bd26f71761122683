"""Writing of the JSON files in runs and feature directories."""

import json
from typing import Any

from fastad.extension.utils import StrPath, atomic_write


def write_json(path: StrPath, value: Any) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    with atomic_write(path, "w") as file:
        print(json.dumps(value, indent=1), file=file)
