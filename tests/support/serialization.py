"""JSON forms of files and results, for comparisons."""

import json
from pathlib import Path


def read_json(path):
    return json.loads(Path(path).read_text())


def to_json_lines(results):
    return [result.to_json() for result in results]
