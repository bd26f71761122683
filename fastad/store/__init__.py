"""The index: one SQLite database of cameras, recordings, coverage, tracks, events and verdicts."""
