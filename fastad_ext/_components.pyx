# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Connected-component labeling of anomaly maps, by flood fill."""

from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memchr, memcpy, memset

include "_multiversion.pxi"
include "_validation.pxi"

cdef enum:
    MAX_CELLS = 120 * 160

cdef struct Component:
    int left, top, right, bottom  # with exclusive ends
    float total, peak
    int cell_count
    short cells[MAX_CELLS]


def find_peaks(const float[:, ::1] maps not None, float[::1] out not None):
    """See `grid.find_peaks`."""
    require_shape("out", out.shape, (maps.shape[0],))
    cdef Py_ssize_t i
    with nogil:
        for i in range(maps.shape[0]):
            find_peak(&maps[i, 0], maps.shape[1], &out[i])


def find_peak_component_boxes(const float[:, :, ::1] maps not None, float peak_fraction,
                              uint8_t[:, ::1] out not None):
    """See `grid.find_peak_component_boxes`."""
    cdef Py_ssize_t i, rows = maps.shape[1], cols = maps.shape[2]
    require_map_size(rows, cols)
    require_shape("out", out.shape, (maps.shape[0], 4))
    with nogil:
        for i in range(maps.shape[0]):
            find_peak_component_box(&maps[i, 0, 0], <int>rows, <int>cols, peak_fraction, &out[i, 0])


def label_other_components(const float[:, :, ::1] maps not None,
                           const uint8_t[:, ::1] boxes not None, float min_value, float min_peak,
                           uint16_t[:, :, ::1] out not None):
    """See `grid.label_other_components`. `out` must be zeroed."""
    cdef Py_ssize_t i, rows = maps.shape[1], cols = maps.shape[2]
    require_map_size(rows, cols)
    require_shape("boxes", boxes.shape, (maps.shape[0], 4))
    require_shape("out", out.shape, (maps.shape[0], rows, cols))
    with nogil:
        for i in range(maps.shape[0]):
            label_map(&maps[i, 0, 0], <int>rows, <int>cols, &boxes[i, 0], min_value, min_peak,
                      &out[i, 0, 0])


cdef int require_map_size(Py_ssize_t rows, Py_ssize_t cols) except -1:
    require_range("maps.shape[1]", rows, 0, 255)
    require_range("maps.shape[2]", cols, 0, 255)
    return require_range("the cell count of maps", rows * cols, 0, MAX_CELLS)


cdef multiversion_void find_peak_component_box(const float *values, int rows, int cols,
                                               float peak_fraction, uint8_t *box) noexcept nogil:
    cdef uint8_t is_unvisited[MAX_CELLS]
    cdef Component component
    cdef int seed
    cdef float peak, best_total = 0
    find_peak(values, rows * cols, &peak)
    memset(box, 0, 4)
    if peak == 0:
        return
    for seed in range(rows * cols):
        is_unvisited[seed] = values[seed] > peak_fraction * peak
    seed = 0
    while find_seed(is_unvisited, rows * cols, &seed):
        fill_component(values, rows, cols, seed, is_unvisited, &component)
        if component.total > best_total:
            best_total = component.total
            box[0], box[1] = component.left, component.top
            box[2], box[3] = component.right - component.left, component.bottom - component.top


cdef multiversion_void label_map(const float *values, int rows, int cols, const uint8_t *box,
                                 float min_value, float min_peak, uint16_t *labels) noexcept nogil:
    cdef uint8_t is_unvisited[MAX_CELLS]
    cdef Component component
    cdef int seed, i
    cdef uint16_t label = 0
    for seed in range(rows * cols):
        is_unvisited[seed] = values[seed] > min_value
    seed = 0
    while find_seed(is_unvisited, rows * cols, &seed):
        fill_component(values, rows, cols, seed, is_unvisited, &component)
        if component.peak > min_peak and (
            component.right <= box[0] or component.left >= box[0] + box[2]
            or component.bottom <= box[1] or component.top >= box[1] + box[3]
        ):
            label += 1
            for i in range(component.cell_count):
                labels[component.cells[i]] = label


cdef multiversion_void find_peak(const float *values, Py_ssize_t count, float *out) noexcept nogil:
    """Write the maximum of `values` and 0.

    Nonnegative floats are ordered as their bits, whose maximum the compiler can vectorize.
    """
    cdef int32_t bits, peak_bits = 0
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&bits, values + i, sizeof(bits))
        peak_bits = max(peak_bits, bits)
    memcpy(out, &peak_bits, sizeof(peak_bits))


cdef inline bint find_seed(const uint8_t *is_unvisited, int count, int *seed) noexcept nogil:
    """Advance `seed` to the next unvisited cell, and return whether there is one."""
    cdef const uint8_t *match = <const uint8_t *>memchr(is_unvisited + seed[0], 1, count - seed[0])
    if match:
        seed[0] = <int>(match - is_unvisited)
    return match != NULL


cdef void fill_component(const float *values, int rows, int cols, int seed, uint8_t *is_unvisited,
                         Component *out) noexcept nogil:
    """Describe the 8-connected unvisited cells around `seed` in `out`, and mark them visited."""
    cdef short stack[MAX_CELLS]
    cdef int stack_size = 1, cell, row, col, y, x
    is_unvisited[seed], stack[0] = False, <short>seed
    out.left, out.top, out.right, out.bottom = cols, rows, 0, 0
    out.total, out.peak, out.cell_count = 0, values[seed], 0
    while stack_size:
        stack_size -= 1
        cell = stack[stack_size]
        row, col = cell // cols, cell % cols
        out.cells[out.cell_count] = <short>cell
        out.cell_count += 1
        out.total += values[cell]
        out.peak = max(out.peak, values[cell])
        out.left, out.top = min(out.left, col), min(out.top, row)
        out.right, out.bottom = max(out.right, col + 1), max(out.bottom, row + 1)
        for y in range(max(row - 1, 0), min(row + 2, rows)):
            for x in range(max(col - 1, 0), min(col + 2, cols)):
                if is_unvisited[y * cols + x]:
                    is_unvisited[y * cols + x], stack[stack_size] = False, <short>(y * cols + x)
                    stack_size += 1
