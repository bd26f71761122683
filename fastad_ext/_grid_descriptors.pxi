# Edge descriptors of a view, and their similarity.


def compute_edge_descriptors(const uint8_t[:, :, :] images not None,
                             float[:, :, :, ::1] out not None, float[::1] mean_gradient not None):
    """See `grid.compute_edge_descriptors`."""
    cdef Py_ssize_t i, rows = out.shape[2], cols = out.shape[3]
    require_dense_maps[uint8_t]("images", images, (out.shape[0], rows + 2, cols + 2))
    require_shape("out", out.shape, (out.shape[0], 2, rows, cols))
    require_shape("mean_gradient", mean_gradient.shape, (out.shape[0],))
    cdef uint8_t[::1] scratch = bytearray(3 * (rows + 1) * (cols + 2) * sizeof(int16_t))
    with nogil:
        for i in range(out.shape[0]):
            describe_edges(&images[i, 0, 0], rows, cols, <int16_t *>&scratch[0], &out[i, 0, 0, 0],
                           &mean_gradient[i])


cdef multiversion_void describe_edges(const uint8_t *image, Py_ssize_t rows, Py_ssize_t cols,
                                      int16_t *scratch, float *out,
                                      float *mean_gradient) noexcept nogil:
    """Process the image as one long row, in which the gradients at the side borders are ignored."""
    cdef Py_ssize_t i, y, x, stride = cols + 2, size = rows * stride
    cdef int16_t *gradient_x = scratch
    cdef int16_t *gradient_y = scratch + size
    cdef int16_t *is_valid = scratch + 2 * size
    cdef int gradient_sum = 0, pixel_count = 0
    cdef float gx, gy, regularizer, scale
    for i in range(size - 2):
        is_valid[i] = min(min(image[stride + i], image[stride + i + 2]),
                          min(image[i + 1], image[2 * stride + i + 1])) != 0
    for y in range(1, rows + 1):
        is_valid[y * stride - 2] = is_valid[y * stride - 1] = 0
    for i in range(size - 2):
        gradient_x[i] = (image[stride + i + 2] - image[stride + i]) * is_valid[i]
    for i in range(size - 2):
        gradient_y[i] = (image[2 * stride + i + 1] - image[i + 1]) * is_valid[i]
    for i in range(size - 2):
        gradient_sum += <int16_t>(abs(gradient_x[i]) + abs(gradient_y[i]))
        pixel_count += is_valid[i]
    mean_gradient[0] = <float>gradient_sum / max(pixel_count, 1)
    regularizer = max(mean_gradient[0] * mean_gradient[0] / 4, <float>4)
    for i in range(size - 2):
        gx, gy = gradient_x[i], gradient_y[i]
        scale = 16 / (gx * gx + gy * gy + regularizer)
        gradient_x[i] = <int16_t><int>((gx * gx - gy * gy) * scale)
        gradient_y[i] = <int16_t><int>(2 * gx * gy * scale)
    for y in range(2 * rows):
        for x in range(cols):
            out[y * cols + x] = scratch[y * stride + x]


def compute_similarity(const float[:, :, ::1] descriptors not None,
                       const float[:, :, ::1] references not None, double[:, ::1] out not None):
    """See `grid.compute_similarity`."""
    cdef Py_ssize_t i, j, size = descriptors.shape[2]
    require_range("the cell count of descriptors", size, 1, MAX_COLS * MAX_COLS)
    require_shape("descriptors", descriptors.shape, (out.shape[0], 2, size))
    require_shape("references", references.shape, (out.shape[1], 2, size))
    cdef uint8_t[::1] scratch = bytearray((out.shape[1] + 1) * sizeof(Moments))
    cdef Moments *reference_moments = <Moments *>&scratch[0]
    cdef Moments moments
    cdef double product
    with nogil:
        for j in range(out.shape[1]):
            compute_moments(&references[j, 0, 0], size, reference_moments + j)
        for i in range(out.shape[0]):
            compute_moments(&descriptors[i, 0, 0], size, &moments)
            for j in range(out.shape[1]):
                compute_dot_product(&descriptors[i, 0, 0], &references[j, 0, 0], 2 * size, &product)
                product -= (moments.sums[0] * reference_moments[j].sums[0]
                            + moments.sums[1] * reference_moments[j].sums[1]) / size
                out[i, j] = product / sqrt(moments.variance * reference_moments[j].variance + 1)


cdef struct Moments:
    double sums[2]  # of each channel
    double variance  # summed over the cells and channels


cdef multiversion_void compute_moments(const float *descriptor, Py_ssize_t size,
                                       Moments *out) noexcept nogil:
    cdef Py_ssize_t channel, i
    cdef int total
    for channel in range(2):
        total = 0
        for i in range(size):
            total += <int>descriptor[channel * size + i]
        out.sums[channel] = total
    compute_dot_product(descriptor, descriptor, 2 * size, &out.variance)
    out.variance -= (out.sums[0] * out.sums[0] + out.sums[1] * out.sums[1]) / size


cdef multiversion_void compute_dot_product(const float *a, const float *b, Py_ssize_t length,
                                           double *out) noexcept nogil:
    cdef Py_ssize_t i
    cdef int total = 0  # an integer sum can be vectorized
    for i in range(length):
        total += <int>(a[i] * b[i])
    out[0] = total
