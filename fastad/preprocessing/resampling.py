"""Temporal resampling to a model's frame interval, and detection of the frames that it skips."""

from fastad_ext._stream import MAX_STEP_RATIO as MAX_STEP_RATIO
from fastad_ext._stream import FrameResampler as FrameResampler
from fastad_ext._stream import can_skip_frame as can_skip_frame
