# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The stable image, and the long-term background that stationary objects are found against."""

from libc.math cimport fabsf
from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.stdlib cimport abs
from libc.string cimport memset

include "_validation.pxi"
include "_maps.pxi"

cdef enum:
    PATCH_ROWS = 6
    PATCH_COLS = 8
    SAMPLE_COUNT = 5
    CHUNK_CELLS = 2048  # of a stable image, that are computed at a time
    MAX_COLS = 1024
    UNKNOWN = 0  # log levels
    BLACK = 1
    STABLE_TOLERANCE = 7
    MIN_CONTRAST = 10
    MIN_RETAINED_CONTRAST = 7  # of a cell that is already foreground
    LINK_RADIUS = 2  # in cells


cdef struct Cell:  # `stationary.CELL_DTYPE`
    double start_time
    double visit_time
    float background
    float background_seconds
    float static_seconds
    float visitor_height
    float owner_height
    int32_t visitor_id
    int32_t owner_id
    uint8_t foreground_level


include "_regions.pxi"
include "_stays.pxi"


cdef int require_whole_patches(str name, Py_ssize_t rows, Py_ssize_t cols) except -1:
    if min(rows, cols) <= 0 or rows % PATCH_ROWS or cols % PATCH_COLS:
        raise ValueError(f"{name} must consist of whole patches of shape "
                         f"{(PATCH_ROWS, PATCH_COLS)}, got shape {(rows, cols)}")
    return 0


def halve_images(const uint8_t[:, :, :] images not None, uint8_t[:, :, :] out not None):
    """Write the rounded mean of each 2x2 block of `images` to `out`."""
    cdef Py_ssize_t t, rows = out.shape[1], cols = out.shape[2]
    require_range("the cell count of out", rows * cols, 1, 1 << 30)
    require_shape("images", images.shape, (out.shape[0], 2 * rows, 2 * cols))
    require_contiguous_maps("images", images.shape, images.strides, 3, 1)
    require_contiguous_maps("out", out.shape, out.strides, 3, 1)
    with nogil:
        for t in range(out.shape[0]):
            halve_frame(&images[t, 0, 0], rows, cols, &out[t, 0, 0])


cdef multiversion_void halve_frame(const uint8_t *image, Py_ssize_t rows, Py_ssize_t cols,
                                   uint8_t *out) noexcept nogil:
    halve_image(image, rows, cols, out, cols)


def compute_stable_images(const uint8_t[:, :, :] images not None,
                          const int32_t[:, ::1] sample_indexes not None,
                          const uint8_t[::1] log_levels not None, uint8_t[:, :, ::1] out not None):
    """Write `out`; see `stationary.compute_stable_images`."""
    cdef Py_ssize_t t, i, count = sample_indexes.shape[0], size = images.shape[1] * images.shape[2]
    require_range("the cell count of images", size, 1, 1 << 30)
    require_contiguous_maps("images", images.shape, images.strides, 3, 1)
    require_shape("sample_indexes", sample_indexes.shape, (count, SAMPLE_COUNT))
    require_shape("log_levels", log_levels.shape, (256,))
    require_shape("out", out.shape, (count, images.shape[1], images.shape[2]))
    cdef const uint8_t *samples[SAMPLE_COUNT]
    for t in range(count):
        for i in range(SAMPLE_COUNT):
            require_range("sample_indexes", sample_indexes[t, i], 0, images.shape[0] - 1)
            samples[i] = &images[sample_indexes[t, i], 0, 0]
        compute_stable_image(samples, &log_levels[0], size, &out[t, 0, 0])


cdef multiversion_void compute_stable_image(const uint8_t **samples, const uint8_t *log_levels,
                                            Py_ssize_t size, uint8_t *out) noexcept nogil:
    cdef uint8_t levels[SAMPLE_COUNT][CHUNK_CELLS]
    cdef uint8_t a, b, c, d, e
    cdef Py_ssize_t i, count, start = 0
    while start < size:
        count = min(size - start, <Py_ssize_t>CHUNK_CELLS)
        for i in range(SAMPLE_COUNT):
            apply_table(samples[i] + start, log_levels, count, levels[i])
        for i in range(count):
            a, b, c, d, e = levels[0][i], levels[1][i], levels[2][i], levels[3][i], levels[4][i]
            a, b, d, e = min(a, b), max(a, b), min(d, e), max(d, e)  # a sorting network
            c, e = min(c, e), max(c, e)
            c, d, b, e = min(c, d), max(c, d), min(b, e), max(b, e)
            a, d = min(a, d), max(a, d)
            a, c, b, d = min(a, c), max(a, c), min(b, d), max(b, d)
            b, c = min(b, c), max(b, c)
            out[start + i] = c & <uint8_t>-(
                min(<uint8_t>(d - a), <uint8_t>(e - b)) <= STABLE_TOLERANCE)
        start += count


def detect_changed_patches(const uint8_t[:, ::1] current not None,
                           const uint8_t[:, ::1] previous not None, uint8_t[:, ::1] out not None):
    """Write `out`; see `stationary.detect_changed_patches`."""
    cdef Py_ssize_t row, rows = current.shape[0], cols = current.shape[1]
    require_whole_patches("current", rows, cols)
    require_range("current.shape[1]", cols, 1, MAX_COLS)
    require_shape("previous", previous.shape, (rows, cols))
    require_shape("out", out.shape, (rows // PATCH_ROWS, cols // PATCH_COLS))
    with nogil:
        for row in range(out.shape[0]):
            compare_patch_row(&current[row * PATCH_ROWS, 0], &previous[row * PATCH_ROWS, 0], cols,
                              &out[row, 0])


cdef multiversion_void compare_patch_row(const uint8_t *current, const uint8_t *previous,
                                         Py_ssize_t cols, uint8_t *out) noexcept nogil:
    cdef int16_t differences[PATCH_ROWS * MAX_COLS]
    cdef int16_t is_changed[PATCH_ROWS * MAX_COLS]
    cdef int16_t total, changed_count
    cdef uint8_t a, b, is_stable
    cdef Py_ssize_t i, row, col
    for i in range(PATCH_ROWS * cols):
        a, b = current[i], previous[i]
        is_stable = min(a, b) != UNKNOWN
        differences[i] = <int16_t>(a - b) & <int16_t>-is_stable
        is_changed[i] = get_distance(a, b) > <uint8_t>(<uint8_t>-is_stable & STABLE_TOLERANCE)
    for row in range(1, PATCH_ROWS):
        for i in range(cols):
            differences[i] += differences[row * cols + i]
            is_changed[i] += is_changed[row * cols + i]
    for col in range(cols // PATCH_COLS):
        total = changed_count = 0
        for i in range(PATCH_COLS):
            total += differences[col * PATCH_COLS + i]
            changed_count += is_changed[col * PATCH_COLS + i]
        out[col] = (changed_count >= 2) | (abs(total) > 2 * PATCH_ROWS * PATCH_COLS)


def estimate_illumination(const uint8_t[:, ::1] levels not None, const Cell[:, ::1] cells not None,
                          float[:, :, ::1] scratch not None, float[:, ::1] out not None):
    """Write `out`; see `stationary.estimate_illumination`. `scratch` has shape (*out.shape, 2)."""
    cdef Py_ssize_t rows = levels.shape[0], cols = levels.shape[1]
    cdef Py_ssize_t patch_rows = rows // PATCH_ROWS, patch_cols = cols // PATCH_COLS
    require_whole_patches("levels", rows, cols)
    require_shape("cells", cells.shape, (rows, cols))
    require_shape("scratch", scratch.shape, (patch_rows, patch_cols, 2))
    require_shape("out", out.shape, (patch_rows, patch_cols))
    cdef Py_ssize_t row, col, r, c, count = 0
    cdef int histogram[511]
    cdef int median = -255
    cdef float residual, total, weight
    with nogil:
        memset(histogram, 0, sizeof(histogram))
        for row in range(0, rows, 2):
            for col in range(0, cols, 2):
                if is_illumination_sample(levels[row, col], &cells[row, col]):
                    histogram[255 + levels[row, col] - <int>(cells[row, col].background + 0.5)] += 1
                    count += 1
        if count == 0:
            median = 0
        count = (count + 1) // 2 - histogram[255 + median]
        while count > 0:
            median += 1
            count -= histogram[255 + median]
        for r in range(patch_rows):
            for c in range(patch_cols):
                total = weight = 0
                for row in range(r * PATCH_ROWS, (r + 1) * PATCH_ROWS, 2):
                    for col in range(c * PATCH_COLS, (c + 1) * PATCH_COLS, 2):
                        residual = levels[row, col] - cells[row, col].background - median
                        if (is_illumination_sample(levels[row, col], &cells[row, col])
                                and fabsf(residual) <= MIN_CONTRAST):
                            total += residual
                            weight += 1
                scratch[r, c, 0], scratch[r, c, 1] = total, weight
        for row in range(patch_rows):
            for col in range(patch_cols):
                total, weight = 0, 1
                for r in range(max(row - 1, 0), min(row + 2, patch_rows)):
                    for c in range(max(col - 1, 0), min(col + 2, patch_cols)):
                        total += scratch[r, c, 0]
                        weight += scratch[r, c, 1]
                out[row, col] = median + total / weight


cdef inline bint is_illumination_sample(uint8_t level, const Cell *cell) noexcept nogil:
    return level > BLACK and 0 < cell.background <= 255 and not cell.foreground_level


def update_cells(const uint8_t[:, ::1] levels not None, const float[:, ::1] offsets not None,
                 double time, float elapsed_seconds, double min_visit_time,
                 Cell[:, ::1] cells not None):
    """Update `cells`, and return the foreground count; see `stationary.update_cells`."""
    cdef Py_ssize_t rows = levels.shape[0], cols = levels.shape[1]
    require_whole_patches("levels", rows, cols)
    require_shape("cells", cells.shape, (rows, cols))
    require_shape("offsets", offsets.shape, (rows // PATCH_ROWS, cols // PATCH_COLS))
    cdef Py_ssize_t row, col, foreground_count = 0
    cdef Cell *cell
    cdef Cell *row_cells
    cdef const uint8_t *row_levels
    cdef const float *row_offsets
    cdef uint8_t level
    cdef float offset, difference, limit
    with nogil:
        for row in range(rows):
            row_cells, row_levels = &cells[row, 0], &levels[row, 0]
            row_offsets = &offsets[row // PATCH_ROWS, 0]
            for col in range(cols):
                cell, level = row_cells + col, row_levels[col]
                if cell.background == 0:
                    cell.background = level
                    continue
                offset = row_offsets[<size_t>col // PATCH_COLS]
                difference = level - cell.background
                limit = MIN_RETAINED_CONTRAST if cell.foreground_level else MIN_CONTRAST
                if level == UNKNOWN:
                    pass
                elif fabsf(difference - offset) <= limit:
                    offset += (difference - offset) / <float>4
                    cell.background_seconds += elapsed_seconds
                    cell.foreground_level = 0
                elif fabsf(difference) <= limit:  # masked, clipped or an overlay
                    offset, cell.foreground_level = difference / <float>4, 0
                else:
                    if not cell.foreground_level:
                        cell.start_time, cell.static_seconds = time, 0
                        cell.owner_id = cell.visitor_id if cell.visit_time >= min_visit_time else -1
                        cell.owner_height = cell.visitor_height
                    elif fabsf(level - cell.foreground_level - offset) > STABLE_TOLERANCE:
                        cell.static_seconds = 0
                    else:
                        cell.static_seconds += elapsed_seconds
                    cell.foreground_level = level
                    foreground_count += 1
                cell.background = min(max(cell.background + offset, <float>BLACK), <float>255)
    return foreground_count


def label_regions(const uint8_t[:, ::1] levels not None, const Cell[:, ::1] cells not None,
                  int32_t[::1] stack not None, int32_t[:, ::1] labels not None,
                  float[:, ::1] out not None):
    """Write `labels` and `out`, and return the region count; see `stationary.label_regions`.

    `stack` has one element per cell, and `out` one row per cell.
    """
    require_range("the cell count", levels.shape[0] * levels.shape[1], 1, 1 << 24)
    cdef int rows = <int>levels.shape[0], cols = <int>levels.shape[1]
    require_shape("cells", cells.shape, (rows, cols))
    require_shape("stack", stack.shape, (rows * cols,))
    require_shape("labels", labels.shape, (rows, cols))
    require_shape("out", out.shape, (rows * cols, 6))
    cdef int seed_row, seed_col, row, col, r, c, depth, area, left, top, right, bottom, count = 0
    cdef float static_seconds
    with nogil:
        for row in range(rows):
            for col in range(cols):
                labels[row, col] = -(cells[row, col].foreground_level * levels[row, col])
        for seed_row in range(rows):
            for seed_col in range(cols):
                if labels[seed_row, seed_col] >= 0:
                    continue
                count += 1
                labels[seed_row, seed_col], stack[0] = count, seed_row * cols + seed_col
                depth, area, static_seconds = 1, 0, 0
                left, top, right, bottom = seed_col, seed_row, seed_col, seed_row
                while depth:
                    depth -= 1
                    row, col = stack[depth] // cols, stack[depth] % cols
                    area += 1
                    static_seconds += cells[row, col].static_seconds
                    left, right, bottom = min(left, col), max(right, col), max(bottom, row)
                    for r in range(max(row - LINK_RADIUS, 0), min(row + LINK_RADIUS + 1, rows)):
                        for c in range(max(col - LINK_RADIUS, 0), min(col + LINK_RADIUS + 1, cols)):
                            if labels[r, c] < 0:
                                labels[r, c], stack[depth] = count, r * cols + c
                                depth += 1
                out[count - 1, 0], out[count - 1, 1] = left, top
                out[count - 1, 2], out[count - 1, 3] = right - left + 1, bottom - top + 1
                out[count - 1, 4], out[count - 1, 5] = area, static_seconds / area
    return count
