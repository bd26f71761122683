"""Ground truth, verdict files, and the verdicts of an index."""
