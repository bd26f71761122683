"""Kernels for the thumbnails of an index, which `_thumbnails.pyi` documents."""

from fastad_ext._thumbnails import halve_plane, select_frame

__all__ = ["halve_plane", "select_frame"]
