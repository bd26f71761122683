"""Drawing of boxes and text into video frames."""

from fastad_ext._drawing import Canvas

__all__ = ["Canvas"]
