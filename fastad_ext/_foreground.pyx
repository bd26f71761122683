# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Per-frame separation of moving objects from moving light and precipitation."""

from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t
from libc.stdlib cimport abs
from libc.string cimport memcpy, memset

include "_validation.pxi"
include "_maps.pxi"

cdef enum:
    PADDING = 2
    BLOCK_CELLS = 5  # side of the blocks over which scatter is counted
    MIN_CONTRAST = 8  # log levels, about 13% brighter or darker
    MIN_SOLID_CONTRAST = 24
    SOLID_BRIGHT = 1  # per-cell bit flags
    SOLID_DARK = 2
    MATCHED_SHARP = 4
    MATCHED_SOFT = 8
    OBJECT_RADIUS = 3  # in cells; closer soft motion is an object's interior or shadow


def classify_motion(const int8_t[:, :, :] difference not None,
                    const float[:, :, :, :] flow not None,
                    const uint8_t[:, :, :] motion_mask not None,
                    int16_t[:, :, ::1] scratch not None, int32_t[::1] cells not None,
                    float[:, :, :] object_weight not None, uint8_t[:, :, :] solid_mask not None,
                    float[:, :] clutter not None):
    """Write `object_weight`, `solid_mask` and `clutter`; see `grid.classify_motion`.

    `scratch` has shape (7, rows + 4, cols + 4), and `cells` (rows * cols,).
    """
    cdef Py_ssize_t t, frame_count = difference.shape[0]
    cdef int rows = <int>difference.shape[1], cols = <int>difference.shape[2]
    if min(rows, cols) <= 0:
        raise ValueError(f"difference must have nonempty maps, got shape {(rows, cols)}")
    require_shape("flow", flow.shape, (frame_count, rows, cols, 3))
    require_shape("motion_mask", motion_mask.shape, (frame_count, rows, cols))
    require_shape("scratch", scratch.shape, (7, rows + 2 * PADDING, cols + 2 * PADDING))
    require_shape("cells", cells.shape, (rows * cols,))
    require_shape("object_weight", object_weight.shape, (frame_count, rows, cols))
    require_shape("solid_mask", solid_mask.shape, (frame_count, rows, cols))
    require_shape("clutter", clutter.shape, (frame_count, 2))
    require_contiguous_maps("clutter", clutter.shape, clutter.strides, 2, sizeof(float))
    require_contiguous_maps("difference", difference.shape, difference.strides, 3, 1)
    require_contiguous_maps("flow", flow.shape, flow.strides, 4, sizeof(float))
    require_contiguous_maps("motion_mask", motion_mask.shape, motion_mask.strides, 3, 1)
    require_contiguous_maps("object_weight", object_weight.shape, object_weight.strides, 3,
                            sizeof(float))
    require_contiguous_maps("solid_mask", solid_mask.shape, solid_mask.strides, 3, 1)
    with nogil:
        for t in range(frame_count):
            classify_frame(&difference[t, 0, 0], &flow[t, 0, 0, 0], &motion_mask[t, 0, 0], rows,
                           cols, &scratch[0, 0, 0], &cells[0], &object_weight[t, 0, 0],
                           &solid_mask[t, 0, 0], &clutter[t, 0])


cdef multiversion_void classify_frame(const int8_t *difference, const float *flow,
                                      const uint8_t *motion, int rows, int cols, int16_t *scratch,
                                      int32_t *cells, float *object_weight, uint8_t *solid_mask,
                                      float *clutter) noexcept nogil:
    cdef Py_ssize_t i, count, size = rows * cols, stride = cols + 2 * PADDING
    cdef Py_ssize_t padded_size = (rows + 2 * PADDING) * stride
    cdef uint8_t *flags = <uint8_t *>(scratch + 5 * padded_size)
    cdef uint8_t *temporary = <uint8_t *>(scratch + 6 * padded_size)
    cdef int cell, row, col, r, c, level
    cdef float weight
    memset(object_weight, 0, size * sizeof(float))
    memset(solid_mask, 0, size)
    clutter[0] = clutter[1] = 0
    for i in range(size):
        flags[i] = (flow[3 * i + 2] > 0) | (motion[i] != 0)
    count = list_nonzero(flags, size, cells)
    if not count:
        return
    cdef const int16_t *is_sharp = detect_sharp_edges(difference, rows, cols, scratch)
    for i in range(count):
        cell = cells[i]
        row, col, level, weight = cell // cols, cell % cols, difference[cell], flow[3 * cell + 2]
        if not is_sharp[(row + PADDING) * stride + col + PADDING]:
            flags[cell] = MATCHED_SOFT * (weight > 0)
            continue
        flags[cell] = MATCHED_SHARP * (weight > 0)
        if weight > 0 and abs(level) > MIN_CONTRAST:
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                c = r * cols + col
                object_weight[c] += weight
                if col:
                    object_weight[c - 1] += weight
                if col + 1 < cols:
                    object_weight[c + 1] += weight
        if motion[cell] and abs(level) > MIN_SOLID_CONTRAST:
            flags[cell] |= SOLID_BRIGHT if level > 0 else SOLID_DARK
            if row and col and (flags[cell] & flags[cell - 1] & flags[cell - cols]
                                & flags[cell - cols - 1] & (SOLID_BRIGHT | SOLID_DARK)):
                memset(solid_mask + cell - cols - 1, 1, 2)
                memset(solid_mask + cell - 1, 1, 2)
    clutter[0] = compute_scatter(cells, count, motion, object_weight, rows, cols, temporary)
    clutter[1] = compute_shadow_fraction(flags, rows, cols, temporary)


cdef inline void copy_padded_row(const int8_t *source, int cols, int16_t *out) noexcept nogil:
    cdef int col
    for col in range(cols):
        out[PADDING + col] = source[col]
    for col in range(PADDING):
        out[col], out[PADDING + cols + col] = source[0], source[cols - 1]


cdef inline void compute_curvature(const int16_t *levels, Py_ssize_t size, Py_ssize_t stride,
                                   int16_t *out) noexcept nogil:
    """Write the larger magnitude of the horizontal and vertical second differences."""
    cdef Py_ssize_t i
    cdef int16_t horizontal, vertical
    for i in range(stride, size - stride):
        horizontal = <int16_t>(levels[i - 1] + levels[i + 1] - 2 * levels[i])
        vertical = <int16_t>(levels[i - stride] + levels[i + stride] - 2 * levels[i])
        out[i] = max(horizontal, <int16_t>-horizontal, vertical, <int16_t>-vertical)


cdef inline const int16_t *detect_sharp_edges(const int8_t *difference, int rows, int cols,
                                              int16_t *scratch) noexcept nogil:
    """Return a padded map of whether a step edge is within one cell, using 5 maps of `scratch`.

    Light and shadow give ramps, with no curvature.
    """
    cdef Py_ssize_t i, stride = cols + 2 * PADDING, size = (rows + 2 * PADDING) * stride
    cdef Py_ssize_t first = PADDING * stride, stop = size - first
    cdef int16_t *levels = scratch
    cdef int16_t *curvature = scratch + size
    cdef int16_t *column_curvature = scratch + 2 * size
    cdef int16_t *highest = scratch + 3 * size
    cdef int16_t *lowest = scratch + 4 * size
    cdef int16_t peak, span
    for i in range(rows + 2 * PADDING):
        copy_padded_row(difference + min(max(i - PADDING, 0), rows - 1) * cols, cols,
                        levels + i * stride)
    compute_curvature(levels, size, stride, curvature)
    for i in range(first, stop):
        column_curvature[i] = max(curvature[i - stride], curvature[i], curvature[i + stride])
    for i in range(first, stop):
        highest[i] = max(levels[i - 2 * stride], levels[i - stride], levels[i], levels[i + stride],
                         levels[i + 2 * stride])
    for i in range(first, stop):
        lowest[i] = min(levels[i - 2 * stride], levels[i - stride], levels[i], levels[i + stride],
                        levels[i + 2 * stride])
    for i in range(first + PADDING, stop - PADDING):
        peak = max(column_curvature[i - 1], column_curvature[i], column_curvature[i + 1])
        span = (max(highest[i - 2], highest[i - 1], highest[i], highest[i + 1], highest[i + 2])
                - min(lowest[i - 2], lowest[i - 1], lowest[i], lowest[i + 1], lowest[i + 2]))
        levels[i] = (peak > MIN_CONTRAST) & (<int16_t>(5 * peak) > <int16_t>(2 * span))
    return levels


cdef inline float compute_shadow_fraction(const uint8_t *flags, int rows, int cols,
                                          uint8_t *scratch) noexcept nogil:
    """Return the fraction of cells with matched motion at a soft edge and no sharp edge nearby."""
    cdef Py_ssize_t i, size = rows * cols
    cdef int count = 0
    memcpy(scratch, flags, size)
    for i in range(OBJECT_RADIUS):
        filter_3x3(scratch, rows, cols, scratch + size, scratch)
    for i in range(size):
        count += <uint8_t>((flags[i] == MATCHED_SOFT) & (scratch[i] & MATCHED_SHARP == 0))
    return <float>count / (rows * cols)


cdef inline float compute_scatter(const int32_t *cells, Py_ssize_t count, const uint8_t *motion,
                                  const float *object_weight, int rows, int cols,
                                  uint8_t *counts) noexcept nogil:
    """Return the fraction of blocks with two or more moving `cells` that belong to no object."""
    cdef int block_rows = rows // BLOCK_CELLS, block_cols = cols // BLOCK_CELLS
    cdef int cell, block_row, block_col, block_count = 0
    cdef Py_ssize_t i
    memset(counts, 0, block_rows * block_cols)
    for i in range(count):
        cell = cells[i]
        block_row, block_col = cell // cols // BLOCK_CELLS, cell % cols // BLOCK_CELLS
        if block_row < block_rows and block_col < block_cols:
            counts[block_row * block_cols + block_col] += (
                (motion[cell] != 0) & (object_weight[cell] < 1))
    for i in range(block_rows * block_cols):
        block_count += counts[i] >= 2
    return <float>block_count / max(block_rows * block_cols, 1)
