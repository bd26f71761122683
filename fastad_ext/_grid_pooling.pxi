# Masking, pooling and attenuation of cell maps.


def apply_mask(const float[:, :, ::1] maps not None, const uint8_t[:, :, ::1] mask not None,
               float[:, :, ::1] out not None):
    """See `grid.apply_mask`."""
    require_shape("mask", mask.shape, (maps.shape[0], maps.shape[1], maps.shape[2]))
    require_shape("out", out.shape, (maps.shape[0], maps.shape[1], maps.shape[2]))
    cdef Py_ssize_t i, cell_count = maps.shape[1] * maps.shape[2]
    with nogil:
        for i in range(maps.shape[0] if cell_count else 0):
            mask_cells(&maps[i, 0, 0], &mask[i, 0, 0], cell_count, &out[i, 0, 0])


cdef multiversion_void mask_cells(const float *values, const uint8_t *mask, Py_ssize_t cell_count,
                                  float *out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t is_all_set = 1
    if values == out:
        for i in range(cell_count):
            is_all_set &= mask[i]
        if not is_all_set:
            for i in range(cell_count):
                out[i] *= mask[i]
    else:
        for i in range(cell_count):
            out[i] = values[i] * mask[i]


def pool_regions(const float[:, :, ::1] maps not None, bint use_maximum,
                 float[:, :, ::1] out not None):
    """See `grid.pool_regions`."""
    cdef Py_ssize_t i, rows = maps.shape[1], cols = maps.shape[2]
    require_range("maps.shape[2]", cols, 0, MAX_COLS)
    require_range("maps.shape[1] % 5", rows % 5, 0, 0)
    require_range("maps.shape[2] % 5", cols % 5, 0, 0)
    require_shape("out", out.shape, (maps.shape[0], rows // 5 * 2, cols // 5 * 2))
    with nogil:
        for i in range(maps.shape[0] if rows and cols else 0):
            pool_map(&maps[i, 0, 0], rows, cols, use_maximum, &out[i, 0, 0])


cdef multiversion_void pool_map(const float *values, Py_ssize_t rows, Py_ssize_t cols,
                                bint use_maximum, float *out) noexcept nogil:
    if not has_nonzero(values, rows * cols * sizeof(float)):
        memset(out, 0, rows // 5 * 2 * (cols // 5 * 2) * sizeof(float))
    elif use_maximum:  # a constant after inlining
        pool_rows(values, rows, cols, True, out)
    else:
        pool_rows(values, rows, cols, False, out)


cdef inline void pool_rows(const float *values, Py_ssize_t rows, Py_ssize_t cols, bint use_maximum,
                           float *out) noexcept nogil:
    cdef float[MAX_COLS] columns
    cdef const float *cells
    cdef Py_ssize_t y, x
    for y in range(rows // 5 * 2):
        cells = values + (y // 2 * 5 + y % 2 * 3) * cols
        for x in range(cols):
            columns[x] = pool_pair(cells[x], cells[cols + x], use_maximum)
        if y % 2 == 0:
            for x in range(cols):
                columns[x] = pool_pair(columns[x], cells[2 * cols + x], use_maximum)
        for x in range(cols // 5):
            cells = &columns[5 * x]
            out[0] = pool_pair(pool_pair(cells[0], cells[1], use_maximum), cells[2], use_maximum)
            out[1] = pool_pair(cells[3], cells[4], use_maximum)
            out += 2


cdef inline float pool_pair(float a, float b, bint use_maximum) noexcept nogil:
    return max(a, b) if use_maximum else a + b


def average_over_regions(const float[:, :, :] regions not None,
                         const uint8_t[:, :, :] mask not None, int first_frame, int lookback,
                         int lookahead, float[:, :, ::1] out not None):
    """See `grid.average_over_regions`."""
    cdef Py_ssize_t frame_count = regions.shape[0], size = regions.shape[1] * regions.shape[2]
    cdef Py_ssize_t i, t, rows = regions.shape[1] // 2 * 5, cols = regions.shape[2] // 2 * 5
    require_dense_maps[uint8_t]("mask", mask, (frame_count, rows, cols))
    require_range("mask.shape[2]", cols, 1, MAX_COLS)
    require_dense_maps[float]("regions", regions, (frame_count, rows // 5 * 2, cols // 5 * 2))
    require_shape("out", out.shape, (out.shape[0], rows, cols))
    require_range("first_frame", first_frame, 0, frame_count - out.shape[0])
    require_range("lookback", lookback, 0, 2**20)
    require_range("lookahead", lookahead, 0, 2**20)
    cdef uint8_t[::1] scratch = bytearray(2 * size * sizeof(float))
    with nogil:
        for i in range(out.shape[0] if size else 0):
            t = first_frame + i
            memset(&out[i, 0, 0], 0, rows * cols * sizeof(float))
            if has_nonzero(&mask[t, 0, 0], rows * cols):
                average_regions(&regions[t, 0, 0], regions.strides[0], regions.shape[1],
                                regions.shape[2], min(lookback, t),
                                min(lookahead, frame_count - 1 - t),
                                9 * (lookback + 1 + lookahead), <float *>&scratch[0])
                expand_regions(<float *>&scratch[0], &mask[t, 0, 0], rows, cols, &out[i, 0, 0])


cdef multiversion_void average_regions(const float *regions, Py_ssize_t stride, Py_ssize_t rows,
                                       Py_ssize_t cols, Py_ssize_t lookback, Py_ssize_t lookahead,
                                       float divisor, float *out) noexcept nogil:
    """Sum over time and then over 3x3 regions. `out` is followed by scratch of the same size."""
    cdef Py_ssize_t i, distance, size = rows * cols
    cdef const float *other
    memcpy(out, regions, size * sizeof(float))
    for distance in range(1, max(lookback, lookahead) + 1):
        if distance <= lookback:
            other = <const float *>(<const char *>regions - distance * stride)
            for i in range(size):
                out[i] += other[i]
        if distance <= lookahead:
            other = <const float *>(<const char *>regions + distance * stride)
            for i in range(size):
                out[i] += other[i]
    filter_3x3[float](out, rows, cols, out + size, out)
    for i in range(size):
        out[i] /= divisor


cdef multiversion_void expand_regions(const float *regions, const uint8_t *mask, Py_ssize_t rows,
                                      Py_ssize_t cols, float *out) noexcept nogil:
    """Give each cell in `mask` the value of its region. `out` must be zeroed."""
    cdef float[MAX_COLS] values
    cdef Py_ssize_t y, x, start, stop, region_cols = cols // 5 * 2
    for y in range(rows // 5 * 2):
        if has_nonzero(regions, region_cols * sizeof(float)):
            for x in range(cols // 5):
                values[5 * x] = values[5 * x + 1] = values[5 * x + 2] = regions[2 * x]
                values[5 * x + 3] = values[5 * x + 4] = regions[2 * x + 1]
            start = (y // 2 * 5 + y % 2 * 3) * cols
            stop = start + (3 - y % 2) * cols
            while start < stop:
                for x in range(cols):
                    out[start + x] = values[x] * mask[start + x]
                start += cols
        regions += region_cols


def attenuate_dynamic_cells(float[:, :, ::1] maps not None,
                            const uint8_t[:, :, :] motion_mask not None, int first_frame,
                            const int64_t[::1] lags not None, float min_value, float divisor):
    """See `grid.attenuate_dynamic_cells`."""
    cdef Py_ssize_t i, size = maps.shape[1] * maps.shape[2]
    require_dense_maps[uint8_t]("motion_mask", motion_mask,
                                (motion_mask.shape[0], maps.shape[1], maps.shape[2]))
    require_range("the cell count of maps", size, 1, MAX_COLS * MAX_COLS)
    require_range("first_frame", first_frame, 0, motion_mask.shape[0] - maps.shape[0])
    require_range("len(lags)", lags.shape[0], 1, 255)
    for i in range(lags.shape[0]):
        require_range("lags", lags[i], 0, 2**20)
    with nogil:
        for i in range(maps.shape[0]):
            attenuate_map(&maps[i, 0, 0], size, &motion_mask[0, 0, 0], motion_mask.strides[0],
                          first_frame + i, &lags[0], lags.shape[0], min_value, divisor)


cdef multiversion_void attenuate_map(float *values, Py_ssize_t size, const uint8_t *masks,
                                     Py_ssize_t stride, Py_ssize_t frame, const int64_t *lags,
                                     Py_ssize_t lag_count, float min_value,
                                     float divisor) noexcept nogil:
    cdef uint8_t[MAX_COLS * MAX_COLS] counts
    cdef const uint8_t *mask
    cdef Py_ssize_t i, k
    cdef uint8_t missing_count = 0
    cdef int32_t is_dynamic
    cdef FloatBits value, quotient
    if not has_nonzero(values, size * sizeof(float)):
        return
    memset(counts, 0, size)
    for k in range(lag_count):
        if lags[k] > frame:
            missing_count += 1
        else:
            mask = masks + (frame - lags[k]) * stride
            for i in range(size):
                counts[i] += mask[i]
    for i in range(size):
        value.value, quotient.value = values[i], values[i] / divisor
        is_dynamic = -((values[i] > min_value) & (values[i] <= divisor)
                       & (counts[i] + missing_count > 1))
        value.bits = (quotient.bits & is_dynamic) | (value.bits & ~is_dynamic)
        values[i] = value.value
