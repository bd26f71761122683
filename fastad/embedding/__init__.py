"""Embedding of the tracks that an index has stored."""
