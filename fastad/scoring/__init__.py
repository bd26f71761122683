"""Streaming conversion of pyramids to frame scores and events."""
