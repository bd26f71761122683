# Operations on contiguous images and cell maps, written so that compilers vectorize them.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

include "_multiversion.pxi"

cdef extern from "c/lookup_table.h" nogil:
    void apply_table "fa_apply_table"(const uint8_t *values, const uint8_t *table,
                                      Py_ssize_t count, uint8_t *out) noexcept

cdef enum:  # `ChangeKind` in nuisance.py
    NO_CHANGE, LIGHT, THIN, OPAQUE

ctypedef fused map_value:
    uint8_t
    float


cdef int require_contiguous_maps(str name, const Py_ssize_t *shape, const Py_ssize_t *strides,
                                 int rank, Py_ssize_t item_size) except -1:
    """Raise ValueError unless each element along a memoryview's first axis is C-contiguous."""
    cdef int axis
    for axis in range(rank - 1, 0, -1):
        if shape[axis] > 1 and strides[axis] != item_size:
            require_stride(f"{name}.strides[{axis}]", strides[axis], item_size)
        item_size *= shape[axis]
    return 0


cdef inline uint8_t subtract_saturated(uint8_t a, uint8_t b) noexcept nogil:
    return max(a, b) - b


cdef inline uint8_t get_distance(uint8_t a, uint8_t b) noexcept nogil:
    return max(a, b) - min(a, b)


cdef inline uint16_t sum_pair(const uint8_t *values) noexcept nogil:
    """Return `values[0] + values[1]`, in a form that needs no vector shuffle."""
    cdef uint16_t pair
    memcpy(&pair, values, 2)
    return (pair & 255) + (pair >> 8)


cdef inline void halve_image(const uint8_t *image, Py_ssize_t rows, Py_ssize_t cols, uint8_t *out,
                             Py_ssize_t out_stride) noexcept nogil:
    """Write the rounded mean of each 2x2 block of `image` to `out`, of shape (rows, cols)."""
    cdef Py_ssize_t row, col
    for row in range(rows):
        for col in range(cols):
            out[col] = <uint16_t>(sum_pair(image + 2 * col)
                                  + sum_pair(image + 2 * (cols + col)) + 2) >> 2
        image += 4 * cols
        out += out_stride


cdef inline map_value combine(map_value a, map_value b) noexcept nogil:
    if map_value is float:
        return a + b
    else:
        return a | b


cdef inline void filter_3x3(const map_value *values, Py_ssize_t rows, Py_ssize_t cols,
                            map_value *temporary, map_value *out) noexcept nogil:
    """Write the 3x3 sum of floats or the 3x3 OR of bytes, zero-padded. `out` may be `values`."""
    cdef Py_ssize_t i, size = rows * cols
    if rows == 1:
        memcpy(temporary, values, size * sizeof(map_value))
    else:
        for i in range(cols):
            temporary[i] = combine(values[i], values[i + cols])
        for i in range(cols, size - cols):
            temporary[i] = combine(combine(values[i - cols], values[i]), values[i + cols])
        for i in range(size - cols, size):
            temporary[i] = combine(values[i - cols], values[i])
    if cols == 1:
        memcpy(out, temporary, size * sizeof(map_value))
        return
    for i in range(1, size - 1):
        out[i] = combine(combine(temporary[i - 1], temporary[i]), temporary[i + 1])
    for i in range(rows):
        out[0] = combine(temporary[0], temporary[1])
        out[cols - 1] = combine(temporary[cols - 2], temporary[cols - 1])
        out += cols
        temporary += cols


cdef inline Py_ssize_t find_nonzero(const uint8_t *values, Py_ssize_t start,
                                    Py_ssize_t stop) noexcept nogil:
    """Return the index of the first nonzero value in [start, stop), or `stop`."""
    cdef uint64_t word
    while start + 8 <= stop:
        memcpy(&word, values + start, 8)
        if word:
            break
        start += 8
    while start < stop and not values[start]:
        start += 1
    return start


cdef inline Py_ssize_t list_nonzero(const uint8_t *values, Py_ssize_t size,
                                    int32_t *indexes) noexcept nogil:
    """Write the indexes of the nonzero `values`, of which `size` must fit, and return the count."""
    cdef Py_ssize_t start = 0, i, count = 0
    cdef uint64_t word
    while start + 8 <= size:
        memcpy(&word, values + start, 8)
        if word:
            for i in range(8):
                indexes[count] = <int32_t>(start + i)
                count += values[start + i] != 0
        start += 8
    for i in range(start, size):
        indexes[count] = <int32_t>i
        count += values[i] != 0
    return count
