# cython: language_level=3
"""The bookkeeping that runs for every packet and frame of a stream.

Packets and frames are PyAV's, and are accessed through their attributes. Timestamps stay Python
integers, because a corrupt file can have any 64-bit value, and their differences would overflow.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs, floor, rint
from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memchr

import math
from itertools import chain
from types import GenericAlias

import numpy as np
from av import FFmpegError
from av.codec.context import Flags

include "_multiversion.pxi"

cdef enum:
    REORDER_DEPTH = 16  # the most packets between two frames that are displayed consecutively

MAX_REORDER_DEPTH = REORDER_DEPTH


@cython.final
@cython.internal
cdef class ByteView:
    """Holds an object's contiguous buffer. A typed memoryview takes ten times as long to create."""

    cdef Py_buffer buffer
    cdef uint8_t *data
    cdef Py_ssize_t size

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)


cdef ByteView view_bytes(owner, int flags=PyBUF_SIMPLE):
    cdef ByteView view = ByteView.__new__(ByteView)
    PyObject_GetBuffer(owner, &view.buffer, flags)
    view.data, view.size = <uint8_t *>view.buffer.buf, view.buffer.len
    return view


include "_stream_corruption.pxi"
include "_stream_resampling.pxi"
include "_stream_timestamps.pxi"
include "_stream_skipping.pxi"
include "_stream_decoding.pxi"
