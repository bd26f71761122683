# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Loops behind grid.py.

Each map is contiguous, but a sequence of maps may have any stride, because it may be a field of a
structured array.
"""

from libc.math cimport fabsf, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t
from libc.stdlib cimport abs
from libc.string cimport memcpy, memset

include "_validation.pxi"
include "_maps.pxi"

cdef enum:
    MAX_COLS = 160
    BATCH_SIZE = 256
    SCAN_LENGTH = 16  # cells that a scan of a sparse map tests at once


cdef int require_dense_maps(str name, const map_value[:, :, :] maps, tuple shape) except -1:
    require_shape(name, maps.shape, shape)
    return require_contiguous_maps(name, maps.shape, maps.strides, 3, sizeof(map_value))


cdef int require_dense_flow(const float[:, :, :, :] flow) except -1:
    require_shape("flow", flow.shape, (flow.shape[0], flow.shape[1], flow.shape[2], 3))
    require_range("flow.shape[1]", flow.shape[1], 1, MAX_COLS)
    require_range("flow.shape[2]", flow.shape[2], 1, MAX_COLS)
    return require_contiguous_maps("flow", flow.shape, flow.strides, 4, sizeof(float))


cdef inline bint has_nonzero(const void *data, Py_ssize_t byte_count) noexcept nogil:
    cdef uint8_t bits = 0
    cdef Py_ssize_t i
    for i in range(byte_count):
        bits |= (<const uint8_t *>data)[i]
    return bits != 0


include "_grid_flow.pxi"
include "_grid_pooling.pxi"
include "_grid_differences.pxi"
include "_grid_descriptors.pxi"
