# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Classification of each cell's frame difference as illumination, thin detail or an object.

Images are compared at half resolution. A pixel's residual is the change of its detail that
illumination cannot explain, less the frame's noise level, in gray levels.
"""

from libc.math cimport fabsf
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memchr, memcpy, memset

include "_validation.pxi"
include "_maps.pxi"

cdef enum:
    CELL_SIZE = 4  # in the input; a cell has 2x2 pixels at half resolution
    PADDING = 2  # also the radius of the opening
    MAX_SIDE_CELLS = 1024
    MIN_CELL_CHANGE = 24  # sum over a cell's four pixels, in gray levels
    NOISE_BIN_COUNT = 64  # of a quarter gray level each
    NOISE_STRIDE = 7  # between the sampled rows and columns
    CHUNK_CELLS = 64  # that are measured at a time
    VOTE_RADIUS = 3  # in cells
    MIN_STRAND_LENGTH = 12  # of its bounding box's diagonal, in cells
    RAIN_BLOCK_CELLS = 5
    HAS_STRUCTURE = 1  # per-cell bit flags
    IS_OPAQUE = 2
    IS_DECISIVE = 4

cdef struct Workspace:
    Py_ssize_t rows, cols, cell_count
    Py_ssize_t height, stride, size  # of a padded image at half resolution
    # Each ring has `lag + 1` entries, of which image `t` uses number `t % (lag + 1)`.
    uint8_t *image_ring
    int32_t *neighborhood_ring  # two planes, see `describe_pixels`: the image and its opening
    int32_t *described_indexes  # the image whose neighborhoods each entry holds, plus 1
    uint8_t *bytes  # 3 * size
    float *maps  # 4 * cell_count
    int32_t *cells  # cell_count


def classify_changes(const uint8_t[:, :, :] images not None, int lag,
                     const uint8_t[:, :, :] motion_mask not None, uint8_t[:, :, ::1] out not None):
    """Write `out`; see `nuisance.classify_changes`."""
    cdef Py_ssize_t t, frame_count = motion_mask.shape[0]
    cdef Py_ssize_t rows = motion_mask.shape[1], cols = motion_mask.shape[2]
    require_maps("motion_mask", motion_mask, frame_count, rows, cols)
    require_range("lag", lag, 1, 4096)
    require_shape("images", images.shape, (frame_count + lag, CELL_SIZE * rows, CELL_SIZE * cols))
    require_contiguous_maps("images", images.shape, images.strides, 3, 1)
    require_shape("out", out.shape, (frame_count, rows, cols))
    cdef Workspace work
    work.rows, work.cols, work.cell_count = rows, cols, rows * cols
    work.height, work.stride = 2 * (rows + PADDING), 2 * (cols + PADDING)
    work.size = work.height * work.stride
    work.image_ring = <uint8_t *>malloc((lag + 1) * work.size)
    work.neighborhood_ring = <int32_t *>malloc((lag + 1) * 2 * work.size * sizeof(int32_t))
    work.described_indexes = <int32_t *>calloc(lag + 1, sizeof(int32_t))
    work.bytes = <uint8_t *>calloc(3, work.size)
    work.maps = <float *>malloc(4 * work.cell_count * sizeof(float))
    work.cells = <int32_t *>malloc(work.cell_count * sizeof(int32_t))
    try:
        if not (work.image_ring and work.neighborhood_ring and work.described_indexes
                and work.bytes and work.maps and work.cells):
            raise MemoryError
        with nogil:
            for t in range(frame_count + lag):
                downscale(&work, &images[t, 0, 0], work.image_ring + t % (lag + 1) * work.size)
                if t >= lag:
                    classify_frame(&work, t, lag, &motion_mask[t - lag, 0, 0], &out[t - lag, 0, 0])
    finally:
        free(work.image_ring)
        free(work.neighborhood_ring)
        free(work.described_indexes)
        free(work.bytes)
        free(work.maps)
        free(work.cells)


def detect_rain(const uint8_t[:, :, :] kinds not None, const uint8_t[:, :, :] motion_mask not None,
                uint8_t[::1] out not None):
    """Write `out`; see `nuisance.detect_rain`."""
    cdef Py_ssize_t t, rows = kinds.shape[1], cols = kinds.shape[2]
    require_maps("kinds", kinds, out.shape[0], rows, cols)
    require_maps("motion_mask", motion_mask, out.shape[0], rows, cols)
    with nogil:
        for t in range(out.shape[0]):
            out[t] = is_raining(&kinds[t, 0, 0], &motion_mask[t, 0, 0], rows, cols)


def dilate_mask(const uint8_t[:, :, ::1] mask not None, uint8_t[:, ::1] scratch not None,
                uint8_t[:, :, ::1] out not None):
    """Write `out`; see `nuisance.dilate_mask`. `scratch` has the shape of one map."""
    cdef Py_ssize_t t, rows = mask.shape[1], cols = mask.shape[2]
    require_range("the cell count of mask", rows * cols, 1, 1 << 30)
    require_shape("scratch", scratch.shape, (rows, cols))
    require_shape("out", out.shape, (mask.shape[0], rows, cols))
    with nogil:
        for t in range(mask.shape[0]):
            filter_3x3(&mask[t, 0, 0], rows, cols, &scratch[0, 0], &out[t, 0, 0])


cdef int require_maps(str name, const uint8_t[:, :, :] maps, Py_ssize_t frame_count,
                      Py_ssize_t rows, Py_ssize_t cols) except -1:
    require_range("rows", rows, 1, MAX_SIDE_CELLS)
    require_range("cols", cols, 1, MAX_SIDE_CELLS)
    require_shape(name, maps.shape, (frame_count, rows, cols))
    return require_contiguous_maps(name, maps.shape, maps.strides, 3, 1)


cdef multiversion_void downscale(const Workspace *work, const uint8_t *image,
                                 uint8_t *out) noexcept nogil:
    halve_image(image, 2 * work.rows, 2 * work.cols, out + PADDING * (work.stride + 1), work.stride)


cdef multiversion_void classify_frame(const Workspace *work, Py_ssize_t t, Py_ssize_t lag,
                                      const uint8_t *motion, uint8_t *kinds) noexcept nogil:
    """Write the `kinds` of the change from image `t - lag` to image `t`."""
    cdef const int32_t *neighborhoods[2]
    cdef Py_ssize_t i, index, entry
    find_changed_cells(work, work.image_ring + t % (lag + 1) * work.size,
                       work.image_ring + (t - lag) % (lag + 1) * work.size, motion, kinds)
    cdef Py_ssize_t changed_count = list_nonzero(kinds, work.cell_count, work.cells)
    if not changed_count:
        return
    for i in range(2):
        index = t - i * lag
        entry = index % (lag + 1)
        neighborhoods[i] = work.neighborhood_ring + 2 * entry * work.size
        if work.described_indexes[entry] != index + 1:
            work.described_indexes[entry] = <int32_t>(index + 1)
            describe_image(work, work.image_ring + entry * work.size,
                           work.neighborhood_ring + 2 * entry * work.size)
    measure_residuals(work, neighborhoods[0], neighborhoods[1], changed_count)
    classify_cells(work, changed_count, kinds)
    if not is_raining(kinds, motion, work.rows, work.cols):  # rain would join a figure's streaks
        reclassify_strands(work, kinds)


cdef inline void find_changed_cells(const Workspace *work, const uint8_t *current,
                                    const uint8_t *earlier, const uint8_t *motion,
                                    uint8_t *is_changed) noexcept nogil:
    """Write `is_changed`, and the absolute difference of those cells to the first map."""
    cdef Py_ssize_t i, row, cols = work.cols, stride = work.stride, count = work.cell_count
    cdef uint8_t *distances = work.bytes
    cdef uint16_t *sums = <uint16_t *>(work.bytes + work.size)
    cdef float *changes = work.maps
    cdef const uint8_t *upper
    for i in range(PADDING * stride, work.size - PADDING * stride):
        distances[i] = get_distance(current[i], earlier[i])
    for row in range(work.rows):
        upper = distances + (2 * row + PADDING) * stride + PADDING
        for i in range(cols):
            sums[row * cols + i] = sum_pair(upper + 2 * i) + sum_pair(upper + stride + 2 * i)
    for i in range(count):
        is_changed[i] = (sums[i] > MIN_CELL_CHANGE) | (motion[i] != 0)
    for i in range(count):
        changes[i] = <uint16_t>(sums[i] * is_changed[i])


cdef inline void describe_image(const Workspace *work, uint8_t *image, int32_t *out) noexcept nogil:
    """Write the neighborhoods of `image`, and of its 5x5 opening, which has no thin highlights."""
    cdef Py_ssize_t stride = work.stride, first = PADDING * stride, stop = work.size - first
    cdef uint8_t *opened = work.bytes
    cdef uint8_t *temporary = work.bytes + work.size
    replicate_border(image, work.height, stride)
    erode(image, stride, first, stop, temporary)
    erode(temporary, 1, first + PADDING, stop - PADDING, opened)
    replicate_border(opened, work.height, stride)
    dilate(opened, stride, first, stop, temporary)
    dilate(temporary, 1, first + PADDING, stop - PADDING, opened)
    replicate_border(opened, work.height, stride)
    describe_pixels(image, stride, first, stop, <uint16_t *>temporary, out)
    describe_pixels(opened, stride, first, stop, <uint16_t *>temporary, out + work.size)


cdef inline void describe_pixels(const uint8_t *image, Py_ssize_t stride, Py_ssize_t first,
                                 Py_ssize_t stop, uint16_t *sums, int32_t *out) noexcept nogil:
    """Write each pixel's 3x3 sum in the low 16 bits, and its own level above them."""
    cdef Py_ssize_t i
    for i in range(first, stop):
        sums[i] = image[i - stride] + image[i] + image[i + stride]
    for i in range(first + 1, stop - 1):
        out[i] = <uint16_t>(sums[i - 1] + sums[i] + sums[i + 1]) | image[i] << 16


cdef inline void replicate_border(uint8_t *image, Py_ssize_t height,
                                  Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t y
    cdef uint8_t *line
    for y in range(PADDING, height - PADDING):
        line = image + y * stride
        memset(line, line[PADDING], PADDING)
        memset(line + stride - PADDING, line[stride - 1 - PADDING], PADDING)
    for y in range(PADDING):
        memcpy(image + y * stride, image + PADDING * stride, stride)
        memcpy(image + (height - 1 - y) * stride, image + (height - 1 - PADDING) * stride, stride)


cdef inline void erode(const uint8_t *image, Py_ssize_t step, Py_ssize_t first, Py_ssize_t stop,
                       uint8_t *out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, stop):
        out[i] = min(image[i - 2 * step], image[i - step], image[i], image[i + step],
                     image[i + 2 * step])


cdef inline void dilate(const uint8_t *image, Py_ssize_t step, Py_ssize_t first, Py_ssize_t stop,
                        uint8_t *out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, stop):
        out[i] = max(image[i - 2 * step], image[i - step], image[i], image[i + step],
                     image[i + 2 * step])


cdef inline void measure_residuals(const Workspace *work, const int32_t *current,
                                   const int32_t *earlier, Py_ssize_t count) noexcept nogil:
    """Write the residuals of `count` listed cells to the second map, and opened to the third."""
    cdef int32_t first[8 * CHUNK_CELLS]
    cdef int32_t second[8 * CHUNK_CELLS]
    cdef float residuals[8 * CHUNK_CELLS]
    cdef Py_ssize_t i, part, index, offset, chunk_count, stride = work.stride, size = work.size
    cdef const int32_t *cells = work.cells
    cdef int cols = <int>work.cols
    cdef float noise = estimate_noise(work, current, earlier)
    cdef const float *pixels
    memset(work.maps + work.cell_count, 0, 2 * work.cell_count * sizeof(float))
    while count:
        chunk_count = min(count, <Py_ssize_t>CHUNK_CELLS)
        for i in range(chunk_count):
            index = (2 * (cells[i] // cols) + PADDING) * stride + 2 * (cells[i] % cols) + PADDING
            for part in range(4):  # the cell's two rows in each plane
                offset = index + (part & 1) * stride + (part >> 1) * size
                memcpy(&first[8 * i + 2 * part], current + offset, 2 * sizeof(int32_t))
                memcpy(&second[8 * i + 2 * part], earlier + offset, 2 * sizeof(int32_t))
        compute_residuals(first, second, 8 * chunk_count, noise, residuals)
        for i in range(chunk_count):
            for part in range(2):
                pixels = &residuals[8 * i + 4 * part]
                work.maps[(1 + part) * work.cell_count + cells[i]] = (
                    pixels[0] + pixels[1] + pixels[2] + pixels[3])
        cells += chunk_count
        count -= chunk_count


cdef inline void compute_residuals(const int32_t *first, const int32_t *second, Py_ssize_t count,
                                   float noise, float *out) noexcept nogil:
    """Write by how much over `noise` two pixels' detail differs from that of a relit surface.

    Detail is a pixel minus its 3x3 mean. Going from the darker image to the brighter, more
    illumination multiplies it by the ratio of the means. Glare, a translucent veil and saturation
    reduce it, at most by the ratio of the means' distances from white.
    """
    cdef Py_ssize_t i
    cdef int32_t a, b, bright, dark, high, low
    cdef float bright_detail, dark_detail, amplified, veiled, distance
    for i in range(count):
        a, b = first[i], second[i]
        bright = a if (a & 65535) > (b & 65535) else b
        dark = a ^ b ^ bright
        high, low = bright & 65535, dark & 65535
        bright_detail, dark_detail = 9 * (bright >> 16) - high, 9 * (dark >> 16) - low
        amplified = dark_detail * <int32_t>(high + 9 * 8) / <int32_t>(low + 9 * 8)
        veiled = dark_detail * <int32_t>(9 * 256 - high) / <int32_t>(9 * 256 - low)
        distance = (fabsf(<float>(2 * <double>bright_detail - amplified - veiled))
                    - fabsf(amplified - veiled))
        out[i] = max(distance / <float>18 - noise, <float>0)


cdef inline float estimate_noise(const Workspace *work, const int32_t *current,
                                 const int32_t *earlier) noexcept nogil:
    """Return 1 plus twice the median residual of a sample of the pixels, in gray levels."""
    cdef int32_t first[MAX_SIDE_CELLS]
    cdef int32_t second[MAX_SIDE_CELLS]
    cdef float residuals[MAX_SIDE_CELLS]
    cdef int histogram[NOISE_BIN_COUNT]
    cdef Py_ssize_t y, i, start, level = 0, count = 0
    cdef Py_ssize_t row_count = (2 * work.cols + NOISE_STRIDE - 1) // NOISE_STRIDE
    memset(histogram, 0, sizeof(histogram))
    for y in range((2 * work.rows + NOISE_STRIDE - 1) // NOISE_STRIDE):
        start = (NOISE_STRIDE * y + PADDING) * work.stride + PADDING
        for i in range(row_count):
            first[i] = current[start + NOISE_STRIDE * i]
            second[i] = earlier[start + NOISE_STRIDE * i]
        compute_residuals(first, second, row_count, 0, residuals)
        for i in range(row_count):
            histogram[min(<int>(4 * residuals[i]), NOISE_BIN_COUNT - 1)] += 1
        count += row_count
    while count > 2 * histogram[level]:
        count -= 2 * histogram[level]
        level += 1
    return 1 + level / <float>2


cdef inline void classify_cells(const Workspace *work, Py_ssize_t changed_count,
                                uint8_t *kinds) noexcept nogil:
    """Replace each 1 in `kinds` with the kind that the three maps imply."""
    # The limit of the residual in 3x3 cells. It is under 5% of the change at the edge of a
    # headlight or a cloud shadow, and over 15% at a person. The cap keeps a person in strong light.
    cdef float min_limit = 8, change_fraction = 0.07, max_limit = 70
    cdef float decisive_ratio = 1.6  # to the limit, above which the neighbors have no vote
    cdef float min_opaque_fraction = 0.45  # of the residual, that remains after the opening
    cdef Py_ssize_t i, count = work.cell_count
    cdef float *limits = work.maps
    cdef const float *residuals = work.maps + count
    cdef const float *opened_residuals = work.maps + 2 * count
    cdef uint8_t *flags = work.bytes
    cdef uint8_t *nearby_flags = work.bytes + count
    cdef uint8_t is_object, is_thin
    for i in range(3):
        filter_3x3(work.maps + i * count, work.rows, work.cols, work.maps + 3 * count,
                   work.maps + i * count)
    for i in range(count):
        limits[i] = min(min_limit + change_fraction * limits[i], max_limit)
    for i in range(count):
        flags[i] = (
            (residuals[i] > limits[i]) * HAS_STRUCTURE
            | ((residuals[i] > limits[i]) & (opened_residuals[i] > limits[i])
               & (opened_residuals[i] > min_opaque_fraction * residuals[i])) * IS_OPAQUE
            | (residuals[i] > decisive_ratio * limits[i]) * IS_DECISIVE)
    filter_3x3(flags, work.rows, work.cols, work.bytes + 2 * count, nearby_flags)
    cdef const float *votes = count_votes(work, flags, kinds, changed_count)
    for i in range(count):
        is_object = (votes[i] > 0) | (flags[i] >= IS_DECISIVE)
        is_thin = <uint8_t>(nearby_flags[i] & (HAS_STRUCTURE | IS_OPAQUE)) == HAS_STRUCTURE
        kinds[i] = <uint8_t>-kinds[i] & <uint8_t>(LIGHT + (<uint8_t>-is_object & (2 - is_thin)))


cdef inline const float *count_votes(const Workspace *work, const uint8_t *flags,
                                     const uint8_t *is_changed,
                                     Py_ssize_t changed_count) noexcept nogil:
    """Return a map that is positive where a quorum of the nearby changed cells has structure.

    The quorum grows with the frame's fraction of smooth change. So an object normally keeps its
    flat interior and its shadow, but not the moving light around it, and isolated compression
    artifacts in that light are outvoted.
    """
    cdef double max_quorum = 0.4
    cdef Py_ssize_t i, count = work.cell_count
    cdef int structure_count = 0
    cdef float *votes = work.maps
    for i in range(count):
        structure_count += <uint8_t>(flags[i] & is_changed[i])
    cdef double smooth_fraction = 1 - <double>structure_count / changed_count
    cdef float quorum = <float>min(smooth_fraction * smooth_fraction, max_quorum)
    for i in range(count):
        votes[i] = <float><int32_t>(flags[i] & HAS_STRUCTURE) - quorum * is_changed[i]
    for i in range(VOTE_RADIUS):
        filter_3x3(votes, work.rows, work.cols, work.maps + count, votes)
    return votes


cdef inline bint is_raining(const uint8_t *kinds, const uint8_t *motion, Py_ssize_t rows,
                            Py_ssize_t cols) noexcept nogil:
    """Return whether over half of the blocks of cells have thin motion."""
    cdef Py_ssize_t block_rows = rows // RAIN_BLOCK_CELLS, block_cols = cols // RAIN_BLOCK_CELLS
    cdef Py_ssize_t block_row, block_col, row, i, start, count = 0
    cdef int cell_count = 0
    cdef uint8_t has_streak
    if not memchr(kinds, THIN, rows * cols):
        return False
    for i in range(rows * cols):
        cell_count += <uint8_t>((kinds[i] == THIN) & motion[i])
    if 2 * cell_count <= block_rows * block_cols:
        return False
    for block_row in range(block_rows):
        for block_col in range(block_cols):
            has_streak = 0
            for row in range(RAIN_BLOCK_CELLS):
                start = (block_row * RAIN_BLOCK_CELLS + row) * cols + block_col * RAIN_BLOCK_CELLS
                for i in range(RAIN_BLOCK_CELLS):
                    has_streak |= (kinds[start + i] == THIN) & motion[start + i]
            count += has_streak
    return 2 * count > block_rows * block_cols


cdef inline void reclassify_strands(const Workspace *work, uint8_t *kinds) noexcept nogil:
    """Change THIN cells to LIGHT where they form a long, sparse part of an 8-connected component.

    The components include OPAQUE cells, so that an object does not cut a strand in two.
    """
    # A strand covers at most this fraction of its diagonal's square. A person who is narrow enough
    # to be thin is shorter, and covers about 0.3.
    cdef double max_density = 0.2
    cdef double min_fraction = 0.4  # of its component; a bright limb is a smaller part of a body
    cdef int rows = <int>work.rows, cols = <int>work.cols, count = rows * cols, thin_count = 0
    cdef int row, col, r, c, left, top, right, bottom, size, visited_count
    cdef Py_ssize_t i, seed = 0
    cdef long long area, squared_length
    cdef uint8_t *unvisited = work.bytes
    cdef int32_t *cells = work.cells
    cdef const uint8_t *match
    for i in range(count):
        thin_count += kinds[i] == THIN
    if thin_count < MIN_STRAND_LENGTH:
        return
    memcpy(unvisited, kinds, count)
    while True:
        match = <const uint8_t *>memchr(unvisited + seed, THIN, count - seed)
        if not match:
            return
        seed = match - unvisited
        cells[0], unvisited[seed] = <int32_t>seed, NO_CHANGE
        size, visited_count, area, left, top, right, bottom = 1, 0, 0, cols, rows, 0, 0
        while visited_count < size:
            row, col = cells[visited_count] // cols, cells[visited_count] % cols
            if kinds[cells[visited_count]] == THIN:
                area += 1
                left, right = min(left, col), max(right, col + 1)
                top, bottom = min(top, row), max(bottom, row + 1)
            visited_count += 1
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(r * cols + max(col - 1, 0), r * cols + min(col + 2, cols)):
                    if unvisited[c] >= THIN:
                        cells[size], unvisited[c] = c, NO_CHANGE
                        size += 1
        squared_length = (right - left) * (right - left) + (bottom - top) * (bottom - top)
        # Fewer cells than the length cannot form a line.
        if (MIN_STRAND_LENGTH * MIN_STRAND_LENGTH <= squared_length < area * area
                and min_fraction * size < area < max_density * squared_length):
            for i in range(size):
                if kinds[cells[i]] == THIN:
                    kinds[cells[i]] = LIGHT
