"""Regenerates the CADE paper's tables in the docs: `make tables`. An interrupted run resumes."""

import sys

from benchmarks.support.commands import run_command
from benchmarks.support.doc_tables import update_doc_table
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT

if __name__ == "__main__":
    output_directory = REPOSITORY_ROOT / "build" / "tables"
    data_arguments = [f"--data={DATA_DIRECTORY / name}" for name in ("shanghaitech", "ucf-crime")]
    run_command(
        [sys.executable, "-m", "cade.reproduce", *data_arguments, "--out", output_directory]
    )
    tables = (output_directory / "tables.md").read_text("utf-8").strip()
    update_doc_table("tables", tables, REPOSITORY_ROOT / "docs/cade/results.md")
