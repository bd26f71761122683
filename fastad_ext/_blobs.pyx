# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Pixel-level foreground segmentation, and the connected components of the foreground.

A block is 2x2 pixels, with one bit per pixel in row-major order. A cell's mask has a nibble for
each of its four blocks, in column-major order.
"""

from libc.math cimport sqrtf
from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

include "_blob_columns.pxi"
include "_validation.pxi"
include "_maps.pxi"

cdef enum:
    MIN_BACKGROUND_CONTRAST = 14  # log levels; about 25% brighter or darker
    MIN_CHANGE_CONTRAST = 10
    NOISE_FACTOR = 4  # times the median absolute deviation of a difference image
    MAX_DEVIATION = 16
    SAMPLE_STRIDE = 23  # between the pixels from which a difference's median is estimated
    MAX_SIDE_PIXELS = 1024  # so that the samples can be counted in 16 bits
    MASKED = 1000  # a sample's difference, if its pixel is masked
    FOREGROUND_BITS = 0x55  # of a pixel's flags; each of a cell's four rows keeps two bits
    TRANSIENT_BITS = 0xAA
    MIN_BLOB_PIXELS = 5
    NEIGHBOR_COUNT = 10  # of a block
    MAX_STALE_PERCENT = 12  # of the static cells; above this, the background is not used at all
    MAX_SLOW_PERCENT = 3  # of the cells; above this, the light has changed
    MIN_PART_AREA = 50  # in pixels, of a blob that counts toward a large object
    MIN_LARGE_AREA = 180  # from which the gain of attenuated maps falls
    MAX_LARGE_AREA = 450  # at which it is one half


include "_blobs_segmentation.pxi"
include "_blobs_extraction.pxi"
include "_blobs_attenuation.pxi"
