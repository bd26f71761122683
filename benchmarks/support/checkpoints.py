"""Checkpoints that let an interrupted report resume."""

import json
from contextlib import contextmanager


@contextmanager
def measure_rows(directory, names, measure_row, prepare=None):
    """Yield a dict of `measure_row(name)` for each of `names`.

    Each row is saved in `directory` and reused until the `with` block succeeds. `prepare` is called
    first, unless the run resumes.
    """
    if not (path := directory / "rows.json").exists():
        if prepare:
            prepare()
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    rows = json.loads(path.read_text())
    for name in names:
        if name not in rows:
            rows[name] = measure_row(name)
            path.write_text(json.dumps(rows))
            print(name, rows[name], flush=True)
    yield {name: rows[name] for name in names}
    path.unlink()
