# The foreground pixels of each frame.


cdef struct Difference:  # of two images, in the order that makes its median non-negative
    const uint8_t *minuend
    const uint8_t *subtrahend
    uint8_t median
    uint8_t noise_limit

cdef struct Frame:  # the inputs and outputs of one frame's segmentation
    Py_ssize_t rows, width  # in cells and in pixels
    const uint8_t *earlier
    const uint8_t *current
    const uint8_t *later
    const uint8_t *background
    const uint8_t *tolerances  # NULL if there is no background
    const uint8_t *motion_mask
    const uint8_t *kinds
    bint is_rain
    uint16_t *masks
    uint8_t *edge_contrasts


def compute_pixel_masks(const uint8_t[:, :, :] images not None,
                        const uint8_t[:, ::1] min_gray_levels not None,
                        const uint8_t[::1] log_levels not None,
                        const uint8_t[:, :, ::1] backgrounds not None,
                        const uint8_t[:, :, ::1] tolerances not None,
                        const int32_t[::1] background_indexes not None, int lag,
                        const uint8_t[:, :, :] motion_masks not None,
                        const uint8_t[:, :, :] kinds not None, const uint8_t[::1] is_rain not None,
                        uint8_t[:, ::1] scratch not None, uint16_t[:, :, :, :] pixel_masks not None,
                        uint8_t[:, :, :] edge_contrasts not None):
    """See `objects.compute_pixel_masks`. `scratch` has shape (2 * lag + 5, 2 * rows * cols)."""
    cdef Py_ssize_t rows = images.shape[1], cols = images.shape[2], size = rows * cols
    cdef Py_ssize_t count = background_indexes.shape[0], ring = 2 * lag + 1
    cdef Py_ssize_t radius = (images.shape[0] - count) // 2, t, index, sampled_index = -1
    require_range("lag", lag, 1, radius)
    require_range("images.shape[1]", rows, 4, MAX_SIDE_PIXELS)
    require_range("images.shape[2]", cols, 4, MAX_SIDE_PIXELS)
    require_shape("images", images.shape, (count + 2 * radius, rows // 4 * 4, cols // 4 * 4))
    require_contiguous_maps("images", images.shape, images.strides, 3, 1)
    require_shape("min_gray_levels", min_gray_levels.shape, (rows, cols))
    require_shape("log_levels", log_levels.shape, (256,))
    require_shape("backgrounds", backgrounds.shape, (backgrounds.shape[0], rows, cols))
    require_shape("tolerances", tolerances.shape, (backgrounds.shape[0], rows, cols))
    require_shape("scratch", scratch.shape, (ring + 4, 2 * size))
    require_pixel_masks(pixel_masks, count, rows // 4, cols // 4)
    require_maps("edge_contrasts", edge_contrasts, count, rows // 4, cols // 4)
    require_maps("motion_masks", motion_masks, count, rows // 4, cols // 4)
    require_maps("kinds", kinds, count, rows // 4, cols // 4)
    require_shape("is_rain", is_rain.shape, (count,))
    for t in range(count):
        require_range("background_indexes", background_indexes[t], -1, backgrounds.shape[0] - 1)
    # An image in `scratch` is followed by its samples.
    cdef uint8_t *background = &scratch[ring, 0]
    cdef Frame frame
    frame.rows, frame.width, frame.background = rows // 4, cols, background
    with nogil:
        for t in range(-2 * lag, count):
            convert_image(&images[radius + t + lag, 0, 0], &min_gray_levels[0, 0], &log_levels[0],
                          size, &scratch[(t + 2 * lag) % ring, 0])
            if t < 0:
                continue
            index = background_indexes[t]
            if index >= 0 and index != sampled_index:
                memcpy(background, &backgrounds[index, 0, 0], size)
                sample_image(background, size)
                sampled_index = index
            frame.earlier, frame.current = &scratch[t % ring, 0], &scratch[(t + lag) % ring, 0]
            frame.later, frame.tolerances = &scratch[(t + 2 * lag) % ring, 0], NULL
            if index >= 0:
                frame.tolerances = &tolerances[index, 0, 0]
            frame.motion_mask, frame.kinds = &motion_masks[t, 0, 0], &kinds[t, 0, 0]
            frame.is_rain, frame.masks = is_rain[t], &pixel_masks[t, 0, 0, 0]
            frame.edge_contrasts = &edge_contrasts[t, 0, 0]
            segment_frame(&frame, &scratch[ring + 1, 0], &scratch[ring + 2, 0],
                          &scratch[ring + 3, 0])


cdef int require_maps(str name, const uint8_t[:, :, :] maps, Py_ssize_t frame_count,
                      Py_ssize_t rows, Py_ssize_t cols) except -1:
    require_shape(name, maps.shape, (frame_count, rows, cols))
    return require_contiguous_maps(name, maps.shape, maps.strides, 3, 1)


cdef int require_pixel_masks(const uint16_t[:, :, :, :] masks, Py_ssize_t frame_count,
                             Py_ssize_t rows, Py_ssize_t cols) except -1:
    require_shape("pixel_masks", masks.shape, (frame_count, 2, rows, cols))
    return require_contiguous_maps("pixel_masks", masks.shape, masks.strides, 4, 2)


cdef multiversion_void convert_image(const uint8_t *image, const uint8_t *min_gray_levels,
                                     const uint8_t *log_levels, Py_ssize_t size,
                                     uint8_t *out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = max(image[i], min_gray_levels[i])
    apply_table(out, log_levels, size, out)
    sample_image(out, size)


cdef inline void sample_image(uint8_t *image, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range((size + SAMPLE_STRIDE - 1) // SAMPLE_STRIDE):
        image[size + i] = image[SAMPLE_STRIDE * i]


cdef multiversion_void segment_frame(const Frame *frame, uint8_t *flags, uint8_t *difference,
                                     uint8_t *temporary) noexcept nogil:
    """Write the outputs of `frame`. The other arguments are scratch images."""
    cdef Py_ssize_t rows = frame.rows, cols = frame.width // 4, row_size = 4 * frame.width
    cdef Py_ssize_t row, start = 0, stop, size = rows * row_size
    cdef int16_t *samples = <int16_t *>temporary
    cdef uint8_t is_active[MAX_SIDE_PIXELS]
    cdef const uint8_t *current = frame.current
    cdef Difference backward, forward
    backward = describe_difference(
        current, frame.background if frame.tolerances else frame.earlier, size, samples)
    flag_foreground(backward, current, frame.tolerances if frame.tolerances else current,
                    FOREGROUND_BITS if frame.tolerances else 0, size, flags, difference)
    memset(frame.masks, 0, 2 * rows * cols * sizeof(uint16_t))
    memset(frame.edge_contrasts, 0, rows * cols)
    memset(is_active, 0, rows + 2)
    for row in range(rows):
        if (has_nonzero(frame.motion_mask + row * cols, cols)
                or has_nonzero(flags + row * row_size, row_size)):
            memset(&is_active[row], 1, 3)
    is_active[rows + 1] = False  # so row `i` is active if `is_active[i + 1]` is
    if not has_nonzero(&is_active[1], rows):
        return
    if frame.tolerances:
        backward = describe_difference(current, frame.earlier, size, samples)
    forward = describe_difference(current, frame.later, size, samples)
    while True:
        start = stop = find_nonzero(&is_active[1], start, rows)
        if start == rows:
            return
        while is_active[stop + 1]:
            stop += 1
        flag_transients(backward, forward, current, start * row_size, stop * row_size, flags)
        pack_masks(frame, flags, start, stop, temporary)
        measure_edges(difference + start * row_size, stop - start, frame.width, temporary,
                      frame.edge_contrasts + start * cols)
        start = stop


cdef inline bint has_nonzero(const uint8_t *values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t bits = 0
    for i in range(count):
        bits |= values[i]
    return bits != 0


cdef inline Difference describe_difference(const uint8_t *a, const uint8_t *b, Py_ssize_t size,
                                           int16_t *samples) noexcept nogil:
    """Estimate the median and the noise of `a - b` from the samples at which `a` is not masked."""
    cdef Py_ssize_t i, count = (size + SAMPLE_STRIDE - 1) // SAMPLE_STRIDE
    cdef int16_t value
    cdef int low = -255, high = 255, middle, median, deviation = 0
    for i in range(count):
        value = a[size + i] - b[size + i]
        samples[i] = value if a[size + i] else <int16_t>MASKED
    cdef int total = count_samples(samples, count, low, high)
    while low < high:
        middle = low + (high - low) // 2
        # The median is usually near 0, so search outward from there.
        if high <= 0:
            middle = max(middle, 2 * high - 1)
        elif low > 0:
            middle = min(middle, 2 * low - 1)
        if 2 * count_samples(samples, count, -255, middle) >= total:
            high = middle
        else:
            low = middle + 1
    median = low if total else 0
    while deviation < min(256 + median, 255 - median, <int>MAX_DEVIATION) and (
        2 * count_samples(samples, count, median - deviation, median + deviation) < total
    ):
        deviation += 1
    if median < 0:
        a, b, median = b, a, -median
    return Difference(a, b, <uint8_t>median, <uint8_t>(NOISE_FACTOR * deviation))


cdef inline int count_samples(const int16_t *samples, Py_ssize_t count, int low,
                              int high) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint16_t total = 0, span = <uint16_t>(high - low)
    for i in range(count):
        total += <uint16_t>(samples[i] - low) <= span
    return total


# A difference less its median is the positive term minus the negative one. The latter saturates
# only where the former is 0.
cdef inline uint8_t get_positive_term(Difference difference, Py_ssize_t i) noexcept nogil:
    return subtract_saturated(difference.minuend[i], difference.subtrahend[i])


cdef inline uint8_t get_negative_term(Difference difference, Py_ssize_t i) noexcept nogil:
    return difference.median + min(
        subtract_saturated(difference.subtrahend[i], difference.minuend[i]),
        <uint8_t>~difference.median)


cdef inline void flag_transients(Difference backward, Difference forward, const uint8_t *current,
                                 Py_ssize_t start, Py_ssize_t stop, uint8_t *flags) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t change
    cdef uint8_t threshold = max(backward.noise_limit, forward.noise_limit,
                                 <uint8_t>MIN_CHANGE_CONTRAST)
    for i in range(start, stop):
        change = min(get_distance(get_positive_term(backward, i), get_negative_term(backward, i)),
                     get_distance(get_positive_term(forward, i), get_negative_term(forward, i)))
        flags[i] |= <uint8_t>-((change > threshold) & (current[i] != 0)) & <uint8_t>TRANSIENT_BITS


cdef inline void flag_foreground(Difference reference, const uint8_t *current,
                                 const uint8_t *tolerances, uint8_t bits, Py_ssize_t size,
                                 uint8_t *flags, uint8_t *difference) noexcept nogil:
    """Write `flags`, which are `bits` in the foreground, and the biased `difference`.

    The difference of `current` from the other image is clipped to [-128, 127].
    """
    cdef Py_ssize_t i
    cdef uint8_t threshold = max(reference.noise_limit, <uint8_t>MIN_BACKGROUND_CONTRAST)
    cdef uint8_t max_below = 127 + (reference.minuend == current), max_above = ~max_below
    cdef uint8_t positive, negative, above, below, limit, mask
    for i in range(size):
        positive, negative = get_positive_term(reference, i), get_negative_term(reference, i)
        mask = <uint8_t>255 if current[i] else <uint8_t>0
        above = min(subtract_saturated(positive, negative), max_above)
        below = min(subtract_saturated(negative, positive), max_below)
        limit = threshold + min(tolerances[i], <uint8_t>128)  # threshold is at most 64
        flags[i] = (bits if <uint8_t>(above | below) > limit else <uint8_t>0) & mask
        difference[i] = max_below + (<uint8_t>(above - below) & mask)


cdef inline void pack_masks(const Frame *frame, const uint8_t *flags, Py_ssize_t start,
                            Py_ssize_t stop, uint8_t *columns) noexcept nogil:
    """Write the masks of the cell rows from `start` to `stop`."""
    cdef Py_ssize_t row, i, width = frame.width, cols = width // 4, count = frame.rows * cols
    cdef const uint8_t *kinds = frame.kinds
    cdef uint16_t *masks = frame.masks
    cdef bint is_rain = frame.is_rain
    cdef const uint8_t *upper
    cdef uint8_t *out
    cdef uint32_t quad
    for row in range(start, stop):
        upper, out = flags + 4 * row * width, columns + row * width
        for i in range(width):
            out[i] = (upper[i] & 3 | upper[width + i] & 12 | upper[2 * width + i] & 48
                      | upper[3 * width + i] & 192)
    for i in range(start * cols, stop * cols):
        quad = load_quad(columns + 4 * i) & <uint32_t>(is_nuisance(kinds[i], is_rain) - 1)
        masks[i], masks[count + i] = pack_even_bits(quad), pack_even_bits(quad >> 1)


cdef inline void measure_edges(const uint8_t *difference, Py_ssize_t rows, Py_ssize_t width,
                               uint8_t *columns, uint8_t *edge_contrasts) noexcept nogil:
    """Write the largest step of `difference` over two pixels, for `rows` rows of cells."""
    cdef Py_ssize_t row, i, count = rows * width // 4
    cdef const uint8_t *upper
    cdef const uint8_t *lower
    cdef uint8_t *out
    for row in range(rows):
        upper, out = difference + 4 * row * width, columns + row * width
        lower = upper + 2 * width
        # This reads two bytes beyond each row, and the results that use them are then replaced.
        for i in range(width):
            out[i] = max(get_vertical_step(upper + i, width), get_distance(upper[i], upper[i + 2]),
                         get_distance(lower[i], lower[i + 2]))
        out[width - 2] = get_vertical_step(upper + width - 2, width)
        out[width - 1] = get_vertical_step(upper + width - 1, width)
    for i in range(count):
        edge_contrasts[i] = max(columns[4 * i], columns[4 * i + 1], columns[4 * i + 2],
                                columns[4 * i + 3])


cdef inline uint8_t is_nuisance(uint8_t kind, bint is_rain) noexcept nogil:
    """Return whether a cell holds no object: light and strands, and in rain also thin detail."""
    return (kind == LIGHT) | (kind == <uint8_t>(THIN if is_rain else LIGHT))


cdef inline uint32_t load_quad(const uint8_t *values) noexcept nogil:
    return values[0] | values[1] << 8 | values[2] << 16 | <uint32_t>values[3] << 24


cdef inline uint16_t pack_even_bits(uint32_t quad) noexcept nogil:
    """Return the cell mask of four pixel columns, each a byte with one even bit per row."""
    quad &= 0x55555555U
    quad |= quad >> 7
    return <uint16_t>(quad & 0xFFU | quad >> 8 & 0xFF00U)


cdef inline uint8_t get_vertical_step(const uint8_t *top, Py_ssize_t width) noexcept nogil:
    return max(get_distance(top[0], top[2 * width]), get_distance(top[width], top[3 * width]))
