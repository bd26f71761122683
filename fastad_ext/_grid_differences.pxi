# Differences of images, and the cells where they persist.


def count_changed_pixels(const uint8_t[:, :] images not None, int[::1] out not None):
    """See `grid.count_changed_pixels`."""
    require_shape("out", out.shape, (max(images.shape[0] - 1, 0),))
    if images.shape[0] > 1 and images.shape[1] > 1:
        require_stride("images.strides[1]", images.strides[1], 1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            count_differences(&images[i, 0], &images[i + 1, 0], images.shape[1], &out[i])


cdef multiversion_void count_differences(const uint8_t *a, const uint8_t *b, Py_ssize_t length,
                                         int *out) noexcept nogil:
    cdef Py_ssize_t i, start = 0
    cdef uint8_t block_count  # 8 bits, so that the comparison fills whole vectors
    cdef int count = 0
    while start + 224 <= length:
        block_count = 0
        for i in range(224):
            block_count += a[start + i] != b[start + i]
        count += block_count
        start += 224
    for i in range(start, length):
        count += a[i] != b[i]
    out[0] = count


def sum_3x3_blocks(const float[:, :, ::1] maps not None, float[:, :, :] out not None):
    """See `grid.sum_3x3_blocks`."""
    cdef Py_ssize_t i, rows = maps.shape[1], cols = maps.shape[2]
    require_range("maps.shape[2]", cols, 0, MAX_COLS)
    require_dense_maps[float]("out", out, (maps.shape[0], rows, cols))
    cdef uint8_t[::1] scratch = bytearray(rows * cols * sizeof(float))
    with nogil:
        for i in range(maps.shape[0] if rows and cols else 0):
            sum_map_blocks(&maps[i, 0, 0], rows, cols, <float *>&scratch[0], &out[i, 0, 0])


cdef multiversion_void sum_map_blocks(const float *values, Py_ssize_t rows, Py_ssize_t cols,
                                      float *column_sums, float *out) noexcept nogil:
    if has_nonzero(values, rows * cols * sizeof(float)):
        filter_3x3[float](values, rows, cols, column_sums, out)
    else:
        memset(out, 0, rows * cols * sizeof(float))


def compute_block_means(const uint8_t[:, :, :] images not None, double[:, :, ::1] out not None):
    """See `grid.compute_block_means`."""
    cdef Py_ssize_t i, rows = images.shape[1], cols = images.shape[2]
    require_dense_maps[uint8_t]("images", images, (out.shape[0], rows, cols))
    require_range("images.shape[1]", rows, 1, MAX_COLS)
    require_range("images.shape[2]", cols, 1, MAX_COLS)
    require_range("block_rows", out.shape[1], 1, rows)
    require_range("block_cols", out.shape[2], 1, cols)
    require_range("images.shape[1] % block_rows", rows % out.shape[1], 0, 0)
    require_range("images.shape[2] % block_cols", cols % out.shape[2], 0, 0)
    with nogil:
        for i in range(out.shape[0]):
            average_blocks(&images[i, 0, 0], rows, cols, out.shape[1], out.shape[2], &out[i, 0, 0])


cdef multiversion_void average_blocks(const uint8_t *image, Py_ssize_t rows, Py_ssize_t cols,
                                      Py_ssize_t block_rows, Py_ssize_t block_cols,
                                      double *out) noexcept nogil:
    cdef int[MAX_COLS] column_sums, column_counts
    cdef Py_ssize_t row, col, y, x, width = cols // block_cols
    cdef int total, count
    for row in range(block_rows):
        for x in range(cols):
            column_sums[x] = column_counts[x] = 0
        for y in range(rows // block_rows):
            for x in range(cols):
                column_sums[x] += image[x]
                column_counts[x] += image[x] != 0
            image += cols
        for col in range(block_cols):
            total = count = 0
            for x in range(col * width, (col + 1) * width):
                total += column_sums[x]
                count += column_counts[x]
            out[row * block_cols + col] = <double>total / max(count, 1)


def subtract_background(const uint8_t[:, :, :] images not None,
                        const uint8_t[:, :, ::1] backgrounds not None,
                        const int64_t[::1] background_indices not None,
                        const uint8_t[::1] log_levels not None, int8_t[:, :, ::1] out not None,
                        int16_t[::1] illumination not None):
    """See `grid.subtract_background`."""
    cdef Py_ssize_t i, rows = out.shape[1], cols = out.shape[2]
    require_dense_maps[uint8_t]("images", images, (out.shape[0], rows, cols))
    require_range("the cell count of images", rows * cols, 1, MAX_COLS * MAX_COLS)
    require_shape("backgrounds", backgrounds.shape, (backgrounds.shape[0], rows, cols))
    require_shape("background_indices", background_indices.shape, (out.shape[0],))
    require_shape("log_levels", log_levels.shape, (256,))
    require_shape("illumination", illumination.shape, (out.shape[0],))
    for i in range(out.shape[0]):
        require_range("background_indices", background_indices[i], 0, backgrounds.shape[0] - 1)
    with nogil:
        for i in range(out.shape[0]):
            subtract_image(&images[i, 0, 0], &backgrounds[background_indices[i], 0, 0],
                           &log_levels[0], rows * cols, &out[i, 0, 0], &illumination[i])


cdef multiversion_void subtract_image(const uint8_t *image, const uint8_t *background,
                                      const uint8_t *log_levels, Py_ssize_t size, int8_t *out,
                                      int16_t *illumination) noexcept nogil:
    cdef uint8_t[MAX_COLS * MAX_COLS] levels
    cdef int16_t[MAX_COLS * MAX_COLS] samples  # the differences, and 256 at masked cells
    cdef int16_t difference, sample_count = 0, count, median, bound, step = 256
    cdef Py_ssize_t i
    apply_table(image, log_levels, size, levels)
    for i in range(size):
        difference = levels[i] - background[i]
        samples[i] = difference if min(levels[i], background[i]) else <int16_t>256
        sample_count += samples[i] != 256
    median = -256 if sample_count else 0
    while sample_count and step:  # binary search for the lower median
        bound, count = median + step, 0
        for i in range(size):
            count += samples[i] < bound
        if 2 * count < sample_count:
            median = bound
        step //= 2
    for i in range(size):
        difference = levels[i] - background[i] - median
        out[i] = <int8_t>min(max(difference, <int16_t>-127), <int16_t>127)
    illumination[0] = median


def detect_stationary_objects(const int8_t[:, :, :] difference not None,
                              const int16_t[:] illumination not None,
                              const uint8_t[:, :, :] motion_mask not None,
                              const uint8_t[::1] is_valid not None, int first_frame,
                              int min_duration, int lookback, int min_contrast,
                              float[:, :, ::1] out not None):
    """See `grid.detect_stationary_objects`."""
    cdef int rows = <int>difference.shape[1], cols = <int>difference.shape[2]
    cdef Py_ssize_t frame_count = difference.shape[0]
    require_shape("illumination", illumination.shape, (frame_count,))
    require_shape("motion_mask", motion_mask.shape, (frame_count, rows, cols))
    require_shape("is_valid", is_valid.shape, (frame_count,))
    require_shape("out", out.shape, (out.shape[0], rows, cols))
    require_range("first_frame", first_frame, 0, frame_count - out.shape[0])
    require_range("min_duration", min_duration, 1, <Py_ssize_t>lookback - 1)
    if min_contrast <= 0:
        raise ValueError(f"min_contrast must be positive, got {min_contrast}")
    cdef int i, t, reference, row, col, k, sign, contrast, change, onset
    with nogil:
        out[:, :, :] = 0
        for i in range(out.shape[0]):
            t = first_frame + i
            reference = max(0, t - lookback)
            while reference < t and not is_valid[reference]:
                reference += 1
            if t - reference <= min_duration or not is_valid[t]:
                continue
            for row in range(rows - 1):
                for col in range(cols - 1):
                    if abs(difference[t, row, col]) <= min_contrast:
                        continue
                    sign, contrast = 1 if difference[t, row, col] > 0 else -1, 127
                    for k in range(4):
                        change = compute_change(difference, reference, t, row + k // 2, col + k % 2)
                        contrast = min(contrast, sign * difference[t, row + k // 2, col + k % 2],
                                       sign * change,
                                       sign * (change + illumination[t] - illumination[reference]))
                    if contrast <= min_contrast:
                        continue
                    onset = find_onset_frame(difference, is_valid, reference, t, min_duration, row,
                                             col, contrast)
                    if (onset and is_on_boundary(difference, reference, t, row, col, sign, contrast)
                            and not is_illumination_change(difference, motion_mask, reference,
                                                           onset, t, sign, min_contrast)):
                        for k in range(4):
                            out[i, row + k // 2, col + k % 2] = min(
                                <float>contrast / min_contrast - 1, 1)


cdef inline int compute_change(const int8_t[:, :, :] difference, int reference, int t, int row,
                               int col) noexcept nogil:
    return difference[t, row, col] - difference[reference, row, col]


cdef int find_onset_frame(const int8_t[:, :, :] difference, const uint8_t[::1] is_valid,
                          int reference, int current, int min_duration, int row, int col,
                          int contrast) noexcept nogil:
    """Return the first frame from which the 2x2 block at (row, col) matches frame `current`.

    Up to 1/6 of the last `min_duration` frames may be occluded. Return 0 if more differ, if no
    onset follows `reference`, or if the onset is at an invalid frame, such as a scene cut.
    """
    cdef int t, k, deviation, outlier_count = 0
    for t in range(current - 1, reference - 1, -1):
        if not is_valid[t]:
            continue
        deviation = 0
        for k in range(4):
            deviation += abs(compute_change(difference, t, current, row + k // 2, col + k % 2))
        if t >= current - min_duration:
            outlier_count += 2 * deviation > contrast
            if 6 * outlier_count > min_duration:
                return 0
        elif deviation > 2 * contrast:
            return t + 1 if is_valid[t + 1] else 0
    return 0


cdef bint is_illumination_change(const int8_t[:, :, :] difference,
                                 const uint8_t[:, :, :] motion_mask, int reference, int onset,
                                 int current, int sign, int min_contrast) noexcept nogil:
    """Test for a persistent change over a large area that had no motion at its onset."""
    cdef int row, col, count = 0, midpoint = (onset + current) // 2
    for row in range(difference.shape[1]):
        for col in range(difference.shape[2]):
            if (sign * compute_change(difference, reference, current, row, col) > min_contrast
                    and sign * compute_change(difference, reference, midpoint, row, col)
                    > min_contrast
                    and not motion_mask[onset - 1, row, col] and not motion_mask[onset, row, col]):
                count += 1
                if count * (40 if sign > 0 else 20) > difference.shape[1] * difference.shape[2]:
                    return True
    return False


cdef bint is_on_boundary(const int8_t[:, :, :] difference, int reference, int t, int row, int col,
                         int sign, int contrast) noexcept nogil:
    """Test whether the change falls below `contrast / 5` within two cells.

    The edge of an illuminated area falls off more gradually.
    """
    cdef int r, c
    for r in range(max(row - 2, 0), min(row + 4, <int>difference.shape[1])):
        for c in range(max(col - 2, 0), min(col + 4, <int>difference.shape[2])):
            if 5 * sign * compute_change(difference, reference, t, r, c) < contrast:
                return True
    return False
