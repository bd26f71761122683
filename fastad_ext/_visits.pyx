# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Simplification of trajectories, and the loops of a search."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport INFINITY, fabs, fabsf, fma, fmax, fmin, rint
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

include "_visits_changes.pxi"

cdef enum:
    WIDTH = 640
    HEIGHT = 480
    EDGE_BITS = 12
    MAX_EDGE = (1 << EDGE_BITS) - 1
    POINT_BYTES = 8
    TICKS = 100  # per second
    STEP_PIXELS = 4  # of the mask, that a box moves between two samples

MASK_WIDTH, MASK_HEIGHT = WIDTH, HEIGHT
EDGE_BIT_COUNT, TICKS_PER_SECOND = EDGE_BITS, TICKS
RECORD_HEADER_FORMAT = "<dQfIII"

# The fractions of a box's width and height that its core omits at each side and at the top.
cdef float SIDE_MARGIN = 0.25, TOP_MARGIN = 0.25

cdef struct RecordHeader:
    double time
    uint64_t cells
    float score
    uint32_t track_id, camera_id, point_count

cdef struct Box:  # in pixels of the mask
    float left, top, right, bottom

cdef struct SortKey:
    double value
    uint32_t track_id

cdef enum Detail:  # how much of a `Visit` is needed
    START, EXTENT, PEAK

cdef struct Visit:
    double start, end, peak
    double entered_at  # the start of the current stay in the region, or INFINITY outside it
    float peak_overlap
    Box peak_box


@cython.final
cdef class Region:
    """See _visits.pyi."""

    cdef int32_t sums[HEIGHT + 1][WIDTH + 1]  # summed-area table
    cdef int left, top, right, bottom  # its bounds
    cdef uint64_t cells  # as for `find_cells`

    def __init__(self, bytes mask not None):
        cdef const unsigned char *pixels = mask
        cdef int x, y, row_sum
        if len(mask) != WIDTH * HEIGHT:
            raise ValueError(f"mask must have {WIDTH * HEIGHT} bytes, got {len(mask)}")
        self.left, self.top = WIDTH, HEIGHT
        for y in range(HEIGHT):
            row_sum = 0
            for x in range(WIDTH):
                if pixels[y * WIDTH + x]:
                    row_sum += 1
                    self.left, self.right = min(self.left, x), max(self.right, x + 1)
                    self.top, self.bottom = min(self.top, y), y + 1
                    self.cells |= <uint64_t>1 << 8 * (y * 8 // HEIGHT) + x * 8 // WIDTH
                self.sums[y + 1][x + 1] = self.sums[y][x + 1] + row_sum

    @property
    def bounds(self):
        return (<double>self.left / WIDTH, <double>self.top / HEIGHT,
                <double>self.right / WIDTH, <double>self.bottom / HEIGHT)

    def measure_cells(self, tuple bounds, tuple shape):
        cdef double left, top, right, bottom
        cdef int row, column, row_count, column_count, x, y, x_stop, y_stop
        cdef list fractions = []
        left, top, right, bottom = bounds
        row_count, column_count = shape
        for row in range(row_count):
            y, y_stop = find_cell_pixels(top, bottom, row, row_count, HEIGHT)
            for column in range(column_count):
                x, x_stop = find_cell_pixels(left, right, column, column_count, WIDTH)
                fractions.append(
                    <double>self.sum_pixels(x, y, x_stop, y_stop) / ((x_stop - x) * (y_stop - y)))
        return fractions

    cdef inline int count_pixels(self, Box box) noexcept:
        """Return how many of the region's pixels `box` touches."""
        return self.sum_pixels(
            max(<int>box.left, self.left), max(<int>box.top, self.top),
            min(<int>box.right + 1, self.right), min(<int>box.bottom + 1, self.bottom))

    cdef inline int sum_pixels(self, int left, int top, int right, int bottom) noexcept:
        if (left >= right) | (top >= bottom):
            return 0
        return (self.sums[bottom][right] - self.sums[bottom][left]
                - self.sums[top][right] + self.sums[top][left])

    cdef inline bint contains(self, Box box) noexcept:
        """Return whether all pixels that `box` touches in the frame are the region's."""
        return self.count_pixels(box) == (
            (min(<int>box.right + 1, WIDTH) - <int>box.left)
            * (min(<int>box.bottom + 1, HEIGHT) - <int>box.top))


cdef inline (int, int) find_cell_pixels(double low, double high, int index, int count,
                                        int size) noexcept:
    """Return the start and the stop of part `index` of `count`, which has at least one pixel."""
    cdef double step = (high - low) / count
    cdef int start = <int>fmin(fmax(rint((low + index * step) * size), 0), size - 1)
    return start, <int>fmin(fmax(rint((low + (index + 1) * step) * size), start + 1), size)


@cython.final
cdef class VisitFinder:
    """See _visits.pyi."""

    cdef Region region
    cdef double start, end
    cdef int width, height

    def __init__(self, Region region not None, double start, double end, frame_size):
        self.region, self.start, self.end = region, start, end
        self.width, self.height = frame_size

    def find_visit(self, bytes trajectory not None, double time, double peak=0, tuple box=None):
        cdef Visit visit
        cdef bint has_peak = bool(box) and self.start <= time + peak < self.end
        if not self.trace_visit(trajectory, len(trajectory) // POINT_BYTES, time,
                                EXTENT if has_peak else PEAK, &visit):
            return None
        if not has_peak:
            peak, box = visit.peak - time, to_frame_box(visit.peak_box, self.width, self.height)
        cdef double start = visit.start - time, end = visit.end - time
        return start, end, min(max(start, peak), end), box

    cdef inline bint has_visit(self, const char *points, Py_ssize_t count, double time) noexcept:
        """Return what `trace_visit` does, which only a track that spans a time bound needs."""
        cdef Visit visit
        cdef Box core, previous_core
        cdef Py_ssize_t i
        cdef double point_time = time
        if time >= self.end or not count:
            return False
        core = get_core(read_point(points, 0, &point_time))
        if not self.region.count_pixels(core):
            for i in range(1, count):
                previous_core, core = core, get_core(read_point(points, i, &point_time))
                if self.region.count_pixels(join_boxes(previous_core, core)) and (
                        self.region.count_pixels(core)
                        or self.has_sample_inside(previous_core, core)):
                    break
            else:
                return False
        if self.start <= time and point_time < self.end:
            return True
        return self.trace_visit(points, count, time, START, &visit)

    cdef inline bint has_sample_inside(self, Box first, Box last) noexcept:
        """Return whether a sample between two cores is in the region, by bisection."""
        cdef int step_count = count_steps(first, last)
        return self.bisect_samples(first, last, step_count, 0, step_count, first, last)

    cdef bint bisect_samples(self, Box first, Box last, int step_count, int low, int high,
                             Box low_core, Box high_core) noexcept:
        if high - low < 2 or not self.region.count_pixels(join_boxes(low_core, high_core)):
            return False
        cdef int middle = (low + high) // 2
        cdef Box core = interpolate_boxes(first, last, <float>middle / step_count)
        return (self.region.count_pixels(core)
                or self.bisect_samples(first, last, step_count, low, middle, low_core, core)
                or self.bisect_samples(first, last, step_count, middle, high, core, high_core))

    cdef bint trace_visit(self, const char *points, Py_ssize_t count, double time, Detail detail,
                          Visit *visit) noexcept:
        """Fill `visit` from samples along the trajectory, and return whether there is one."""
        cdef Box box, core, previous_box, previous_core
        cdef Py_ssize_t i
        cdef int step, step_count
        cdef double previous_time
        cdef float fraction
        visit.start = visit.entered_at = INFINITY
        visit.peak_overlap = -1
        for i in range(count):
            previous_time = time
            box = read_point(points, i, &time)
            core = get_core(box)
            if i and self.needs_samples(previous_core, core, detail):
                step_count = count_steps(previous_core, core)
                for step in range(1, step_count):
                    fraction = <float>step / step_count
                    self.add_sample(visit, previous_time + fraction * (time - previous_time),
                                    interpolate_boxes(previous_box, box, fraction),
                                    interpolate_boxes(previous_core, core, fraction), detail)
                    if detail == START and visit.start < INFINITY:
                        return True
            self.add_sample(visit, time, box, core, detail)
            if detail == START and visit.start < INFINITY:
                return True
            previous_box, previous_core = box, core
        return visit.start < INFINITY

    cdef inline bint needs_samples(self, Box first, Box last, Detail detail) noexcept:
        """Return whether samples between the cores `first` and `last` can affect a visit."""
        cdef Box hull = join_boxes(first, last)
        if detail != PEAK and self.region.contains(hull):
            # They are all inside, and so are both cores, unless one has left the frame.
            return max(first.left, last.left) >= WIDTH or max(first.top, last.top) >= HEIGHT
        return self.region.count_pixels(hull)

    cdef inline void add_sample(self, Visit *visit, double time, Box box, Box core,
                                Detail detail) noexcept:
        cdef float overlap = 0, pixel_count
        if not self.region.count_pixels(core):
            visit.entered_at = INFINITY
            return
        visit.entered_at = min(visit.entered_at, time)
        if time < self.start or visit.entered_at >= self.end:
            return
        visit.start, visit.end = min(visit.start, visit.entered_at), time
        if detail != PEAK:
            return
        if time < self.end:  # high for a large box that is mostly inside the region
            pixel_count = self.region.count_pixels(box)
            overlap = pixel_count * pixel_count / (
                (1 + fabsf(box.right - box.left)) * (1 + fabsf(box.bottom - box.top)))
        if overlap > visit.peak_overlap:
            visit.peak, visit.peak_overlap, visit.peak_box = min(time, self.end), overlap, box


@cython.final
cdef class TrackSelector:
    """See _visits.pyi."""

    cdef readonly Py_ssize_t match_count
    cdef dict finders
    cdef bint by_score
    cdef double limit, max_count
    cdef SortKey *keys
    cdef Py_ssize_t key_count, capacity
    cdef SortKey max_key  # of the keys that can still be within `limit`

    def __init__(self, dict finders not None, bint by_score, double limit, double max_count):
        if not limit >= 1:
            raise ValueError(f"limit must be at least 1, got {limit}")
        self.finders, self.by_score = finders, by_score
        self.limit, self.max_count = limit, max_count
        self.max_key.value = INFINITY

    def __dealloc__(self):
        PyMem_Free(self.keys)

    def scan_block(self, bytes block not None):
        cdef const char *data = block
        cdef const char *points
        cdef Py_ssize_t offset = 0, size = len(block), camera_id = -1
        cdef RecordHeader header
        cdef VisitFinder finder = None
        cdef Visit visit
        cdef SortKey key
        cdef bint is_listed
        while offset + <Py_ssize_t>sizeof(header) <= size:
            memcpy(&header, data + offset, sizeof(header))
            points = data + offset + sizeof(header)
            offset += sizeof(header) + <Py_ssize_t>header.point_count * POINT_BYTES
            if offset > size:
                break
            # No visit starts before its track, so this is a lower bound of the key.
            key = SortKey(-header.score if self.by_score else header.time, header.track_id)
            is_listed = compare_keys(&key, &self.max_key) < 0
            if not is_listed and self.match_count > self.max_count:
                continue
            if header.camera_id != camera_id:
                camera_id = header.camera_id
                finder = self.finders.get(camera_id)
            if (finder is None or not header.cells & finder.region.cells
                    or not finder.has_visit(points, header.point_count, header.time)):
                continue
            self.match_count += 1
            if is_listed:
                if not self.by_score:
                    finder.trace_visit(points, header.point_count, header.time, START, &visit)
                    key.value = visit.start
                self.add_key(key)
        if offset != size:
            raise ValueError(f"block of {size} bytes ends within a record")

    def iterate_track_ids(self):
        cdef Py_ssize_t i = 0
        self.sort_keys()
        while i < self.key_count:
            yield self.keys[i].track_id
            i += 1

    cdef int add_key(self, SortKey key) except -1:
        cdef SortKey *keys
        if self.key_count == self.capacity:
            keys = <SortKey *>PyMem_Realloc(self.keys, (2 * self.capacity + 256) * sizeof(SortKey))
            if not keys:
                raise MemoryError
            self.keys, self.capacity = keys, 2 * self.capacity + 256
        self.keys[self.key_count] = key
        self.key_count += 1
        if self.key_count >= 2 * self.limit:
            self.sort_keys()
        return 0

    cdef void sort_keys(self) noexcept:
        """Sort `keys`, and drop those beyond `limit`."""
        if self.key_count:
            qsort(self.keys, self.key_count, sizeof(SortKey), compare_keys)
        if self.key_count >= self.limit:
            self.key_count = <Py_ssize_t>self.limit
            self.max_key = self.keys[self.key_count - 1]


cdef inline int compare_keys(const void *first, const void *second) noexcept nogil:
    cdef const SortKey *a = <const SortKey *>first
    cdef const SortKey *b = <const SortKey *>second
    if a.value != b.value:
        return -1 if a.value < b.value else 1
    return (a.track_id > b.track_id) - (a.track_id < b.track_id)


def round_seconds(double seconds):
    """See _visits.pyi."""
    cdef double ticks = seconds * TICKS, nearest = rint(ticks), excess = ticks - nearest
    if fabs(excess) == 0.5 and fma(seconds, TICKS, -ticks) * excess > 0:  # only the product ties
        nearest += 2 * excess
    return nearest / TICKS


def decode_points(bytes trajectory not None, double time, tuple frame_size):
    """See _visits.pyi."""
    cdef double elapsed_seconds = 0
    cdef int width, height
    cdef Box box
    cdef Py_ssize_t i
    cdef list points = []
    width, height = frame_size
    for i in range(len(trajectory) // POINT_BYTES):
        box = read_point(trajectory, i, &elapsed_seconds)
        points.append((rint((time + elapsed_seconds) * 1000) / 1000,
                       *to_frame_box(box, width, height)))
    return points


def find_track_cells(bytes trajectory not None):
    """See _visits.pyi."""
    cdef uint64_t cells = 0
    cdef double time = 0
    cdef Box core, previous_core
    cdef Py_ssize_t i
    for i in range(len(trajectory) // POINT_BYTES):
        core = get_core(read_point(trajectory, i, &time))
        cells |= find_cells(join_boxes(previous_core, core) if i else core)
        previous_core = core
    return cells


cdef inline uint64_t find_cells(Box box) noexcept:
    """Return a bit for each of 8x8 cells of the frame that `box` touches."""
    cdef uint64_t cells = 0
    cdef int row, column
    for row in range(<int>box.top * 8 // HEIGHT, min(<int>box.bottom * 8 // HEIGHT + 1, 8)):
        for column in range(<int>box.left * 8 // WIDTH, min(<int>box.right * 8 // WIDTH + 1, 8)):
            cells |= <uint64_t>1 << 8 * row + column
    return cells


cdef inline Box read_point(const char *points, Py_ssize_t index, double *time) noexcept:
    """Return the box of point `index`, and advance `time` to it from the previous point."""
    cdef uint64_t bits
    cdef float x_scale = <float>WIDTH / MAX_EDGE, y_scale = <float>HEIGHT / MAX_EDGE
    memcpy(&bits, points + index * POINT_BYTES, POINT_BYTES)
    time[0] += <int>(bits >> 4 * EDGE_BITS) * (1.0 / TICKS)
    return Box(<int>(bits & MAX_EDGE) * x_scale,
               <int>(bits >> EDGE_BITS & MAX_EDGE) * y_scale,
               <int>(bits >> 2 * EDGE_BITS & MAX_EDGE) * x_scale,
               <int>(bits >> 3 * EDGE_BITS & MAX_EDGE) * y_scale)


cdef tuple to_frame_box(Box box, int width, int height):
    """Return `box` as (x, y, width, height), in a frame of `width` by `height` pixels."""
    cdef int x = <int>rint(<double>(box.left / WIDTH) * width)
    cdef int y = <int>rint(<double>(box.top / HEIGHT) * height)
    return (x, y, <int>rint(<double>(box.right / WIDTH) * width) - x,
            <int>rint(<double>(box.bottom / HEIGHT) * height) - y)


cdef inline Box get_core(Box box) noexcept:
    cdef float margin = SIDE_MARGIN * (box.right - box.left)
    return Box(box.left + margin, box.top + TOP_MARGIN * (box.bottom - box.top),
               box.right - margin, box.bottom)


cdef inline Box join_boxes(Box a, Box b) noexcept:
    return Box(min(a.left, b.left), min(a.top, b.top), max(a.right, b.right),
               max(a.bottom, b.bottom))


cdef inline Box interpolate_boxes(Box a, Box b, float fraction) noexcept:
    return Box(a.left + fraction * (b.left - a.left),
               a.top + fraction * (b.top - a.top),
               a.right + fraction * (b.right - a.right),
               a.bottom + fraction * (b.bottom - a.bottom))


cdef inline int count_steps(Box a, Box b) noexcept:
    return 1 + <int>(max(fabsf(a.left - b.left), fabsf(a.top - b.top), fabsf(a.right - b.right),
                         fabsf(a.bottom - b.bottom)) / STEP_PIXELS)


def select_points(const double[:, ::1] points not None, double box_tolerance,
                  double frame_tolerance):
    """See _visits.pyi."""
    cdef Py_ssize_t i, edge, first, last, worst
    cdef double fraction, estimate, error, max_error
    if points.shape[0] < 1 or points.shape[1] != 5:
        raise ValueError(f"points must have shape (1 or more, 5), got "
                         f"({points.shape[0]}, {points.shape[1]})")
    cdef list indexes = [0], pending = [points.shape[0] - 1] * (points.shape[0] > 1)
    while pending:
        first, last = indexes[len(indexes) - 1], pending[len(pending) - 1]
        worst, max_error = -1, 1
        for i in range(first + 1, last):
            fraction = (points[i, 0] - points[first, 0]) / (points[last, 0] - points[first, 0])
            for edge in range(1, 5):
                estimate = (1 - fraction) * points[first, edge] + fraction * points[last, edge]
                error = fabs(estimate - points[i, edge]) / (frame_tolerance + box_tolerance * fabs(
                    points[i, (edge + 1) % 4 + 1] - points[i, edge]))
                if error > max_error:
                    worst, max_error = i, error
        if worst < 0:
            indexes.append(pending.pop())
        else:
            pending.append(worst)
    return indexes
