"""Training of a ranker on the verdicts in an index."""
