"""Predicting, before decoding, which frames the caller does not need."""

from collections.abc import Callable

from fastad_ext._stream import mark_skippable_packets as mark_skippable_packets

type SkipPredicate = Callable[[float, float, float], bool]
"""Whether a frame is not needed, given the previous frame's time, its own and the next one's."""
