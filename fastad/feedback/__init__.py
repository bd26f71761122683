"""Model updates from a user's verdicts."""
