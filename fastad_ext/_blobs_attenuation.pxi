# Attenuation of anomaly maps on large objects.


def attenuate_maps(const float[:, ::1] blobs not None, const uint8_t[::1] is_attenuated not None,
                   float[::1] areas not None, float[:, ::1] gains not None,
                   float[:, :, :, :] maps not None):
    """See `objects.attenuate_maps`. `areas` has one element per blob, and `gains` is one map."""
    cdef Py_ssize_t i, t, layer, start = 0, stop, count = blobs.shape[0]
    cdef Py_ssize_t rows = maps.shape[2], cols = maps.shape[3]
    cdef float fill, solid_fill = 0.45
    cdef float *values
    require_shape("blobs", blobs.shape, (count, COLUMN_COUNT))
    require_shape("is_attenuated", is_attenuated.shape, (maps.shape[0],))
    require_shape("areas", areas.shape, (count,))
    require_shape("gains", gains.shape, (rows, cols))
    require_contiguous_maps("maps[0]", &maps.shape[1], &maps.strides[1], 3, sizeof(float))
    for i in range(count):
        if not (0 <= blobs[i, FRAME] < maps.shape[1]
                and 0 <= blobs[i, LEFT] < blobs[i, RIGHT] <= 4 * cols
                and 0 <= blobs[i, TOP] < blobs[i, BOTTOM] <= 4 * rows):
            raise ValueError(f"blob {i} must lie within maps of {(maps.shape[1], rows, cols)}")
        fill = blobs[i, AREA] / ((blobs[i, RIGHT] - blobs[i, LEFT])
                                 * (blobs[i, BOTTOM] - blobs[i, TOP]))
        fill = min(fill / solid_fill, <float>1)
        areas[i] = blobs[i, AREA] * (fill * fill)
    with nogil:
        while start < count:
            stop, t = start + 1, <Py_ssize_t>blobs[start, FRAME]
            while stop < count and blobs[stop, FRAME] == blobs[start, FRAME]:
                stop += 1
            if draw_gains(&blobs[start, 0], &areas[start], stop - start, rows, cols, &gains[0, 0]):
                for layer in range(maps.shape[0]):
                    values = &maps[layer, t, 0, 0]
                    for i in range(rows * cols if is_attenuated[layer] else 0):
                        values[i] *= (&gains[0, 0])[i]
            start = stop


cdef bint draw_gains(const float *blobs, const float *areas, Py_ssize_t count, Py_ssize_t rows,
                     Py_ssize_t cols, float *gains) noexcept nogil:
    """Return whether any of a frame's `blobs` is large, and if so write the map `gains`."""
    cdef Py_ssize_t i, j, row
    cdef const float *blob
    cdef const float *part
    cdef double area, slope = -0.5 / (MAX_LARGE_AREA - MIN_LARGE_AREA)
    cdef float gain
    cdef bint has_large = False
    for i in range(count):
        blob, area = blobs + i * COLUMN_COUNT, 0
        for j in range(count if areas[i] > MIN_PART_AREA else 0):
            part = blobs + j * COLUMN_COUNT
            if (areas[j] > MIN_PART_AREA and part[LEFT] <= blob[RIGHT] and blob[LEFT] <= part[RIGHT]
                    and part[TOP] <= blob[BOTTOM] and blob[TOP] <= part[BOTTOM]):
                area += areas[j]
        if not area > MIN_LARGE_AREA:
            continue
        for j in range(0 if has_large else rows * cols):
            gains[j] = 1
        has_large, gain = True, <float>max(slope * (area - MIN_LARGE_AREA) + 1, 0.5)
        for row in range(max(<int>blob[TOP] // 4 - 2, 0), min(<int>blob[BOTTOM] // 4 + 3, rows)):
            for j in range(row * cols + max(<int>blob[LEFT] // 4 - 2, 0),
                           row * cols + min(<int>blob[RIGHT] // 4 + 3, cols)):
                gains[j] = min(gains[j], gain)
    return has_large
