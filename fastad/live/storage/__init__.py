"""Retention of what live cameras store, and the cleanup after a crash."""
