# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The per-frame and per-track loops of an index's thumbnails."""

from libc.math cimport fabs, fmax, fmin
from libc.stdint cimport uint8_t

include "_multiversion.pxi"
include "_validation.pxi"

cdef double MAX_CERTAIN_GAP_SECONDS = 0.15  # from a frame to the nearest trajectory point


def halve_plane(const uint8_t[:, :] plane not None, uint8_t[:, ::1] out not None):
    """See _thumbnails.pyi."""
    cdef Py_ssize_t row
    require_shape("plane", plane.shape, (2 * out.shape[0], 2 * out.shape[1]))
    require_stride("plane.strides[1]", plane.strides[1], 1)
    with nogil:
        for row in range(out.shape[0]):
            halve_rows(&plane[2 * row, 0], &plane[2 * row + 1, 0], out.shape[1], &out[row, 0])


def select_frame(const double[:, :] trajectory not None, const double[:] times not None,
                 double frame_width, double frame_height, double typical_area, double max_gap):
    """See _thumbnails.pyi."""
    cdef Py_ssize_t i, j, earlier = 0, later, last = trajectory.shape[0] - 1
    cdef double time, gap, span, fraction, area, quality, best_quality = -1
    cdef double box[4]
    require_shape("trajectory", trajectory.shape, (max(1, trajectory.shape[0]), 5))
    best = None
    for i in range(times.shape[0]):
        time = times[i]
        while earlier < last and trajectory[earlier + 1, 0] <= time:
            earlier += 1
        later = min(earlier + 1, last)
        gap = fmin(fabs(trajectory[earlier, 0] - time), fabs(trajectory[later, 0] - time))
        if gap > max_gap:
            continue
        span = trajectory[later, 0] - trajectory[earlier, 0]
        fraction = fmax(0, (time - trajectory[earlier, 0]) / span) if span > 0 else 0
        for j in range(4):
            box[j] = trajectory[earlier, j + 1]
            box[j] += fraction * (trajectory[later, j + 1] - box[j])
        area = box[2] * box[3]
        quality = fmin(area, typical_area * typical_area / fmax(area, 1))
        if (fmin(box[0], box[1]) < 1 or box[0] + box[2] > frame_width - 1
                or box[1] + box[3] > frame_height - 1):
            quality /= 3
        if gap > MAX_CERTAIN_GAP_SECONDS or not trajectory[0, 0] <= time <= trajectory[last, 0]:
            quality /= 1 + 100 * gap
        if quality > best_quality:
            best, best_quality = (i, box, quality), quality
    return best


cdef multiversion_void halve_rows(const uint8_t *upper, const uint8_t *lower, Py_ssize_t count,
                                  uint8_t *out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = (upper[2 * i] + upper[2 * i + 1] + lower[2 * i] + lower[2 * i + 1] + 2) >> 2
