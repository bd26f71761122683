# The loops of a search for changes. See _visits.pyi.

from libc.math cimport ceil

cdef enum:
    SAMPLE_STRIDE = 3  # cells between the samples of an image's exposure


cdef struct Point:  # in seconds, and pixels of the frame
    double time, x, y, width, height


def count_levels(bytes levels not None, bytes mask not None, unsigned char low,
                 unsigned char high):
    cdef const unsigned char *cells = levels
    cdef const unsigned char *is_selected = mask
    cdef Py_ssize_t i
    cdef int count = 0
    check_size("levels", levels, len(mask))
    for i in range(max(0, mask.find(1)), mask.rfind(1) + 1):
        count += is_selected[i] & (low <= cells[i]) & (cells[i] <= high)
    return count


def count_changed_cells(bytes before not None, bytes after not None, bytes mask not None,
                        int column_count, short tolerance):
    cdef const unsigned char *old = before
    cdef const unsigned char *new = after
    cdef const unsigned char *is_selected = mask
    cdef Py_ssize_t i
    cdef int count = 0
    cdef short residual
    check_size("before", before, len(mask))
    check_size("after", after, len(mask))
    if not 0 < column_count <= len(mask):
        raise ValueError(f"column_count must be from 1 to {len(mask)}, got {column_count}")
    cdef short offset = find_median_difference(old, new, len(mask) // column_count, column_count)
    for i in range(max(0, mask.find(1)), mask.rfind(1) + 1):
        residual = new[i] - old[i] - offset
        count += is_selected[i] & ((residual > tolerance) | (residual < -tolerance))
    return count


cdef int check_size(str name, bytes image, Py_ssize_t size) except -1:
    if len(image) != size:
        raise ValueError(f"{name} must have {size} bytes, like mask, got {len(image)}")
    return 0


cdef short find_median_difference(const unsigned char *old, const unsigned char *new,
                                  Py_ssize_t row_count, Py_ssize_t column_count) noexcept:
    cdef int histogram[511]
    cdef int sample_count = 0, index = -1, cumulative_count = 0
    cdef Py_ssize_t row, column, i
    memset(histogram, 0, sizeof(histogram))
    for row in range((row_count + SAMPLE_STRIDE - 1) // SAMPLE_STRIDE):
        for column in range((column_count + SAMPLE_STRIDE - 1) // SAMPLE_STRIDE):
            i = SAMPLE_STRIDE * (row * column_count + column)
            histogram[255 + new[i] - old[i]] += 1
            sample_count += 1
    while cumulative_count <= sample_count // 2:
        index += 1
        cumulative_count += histogram[index]
    return index - 255


def trace_overlap(list points not None, double start, double end, double step, tuple box,
                  double margin):
    cdef Point point, previous, following, peak
    cdef Py_ssize_t i, index = 0
    cdef double time, overlap, total = 0, max_overlap = 0, first_time = 0, last_time = 0
    cdef Point area = to_point((0, *box))
    if not (points and step > 0):
        raise ValueError(f"there must be points and a positive step, got {len(points)} and {step}")
    previous = following = to_point(points[0])
    start, end = max(start, previous.time), min(end, to_point(points[len(points) - 1]).time)
    for i in range(<Py_ssize_t>ceil((end + 1e-3 - start) / step)):
        time = start + i * step
        while following.time <= time and index < len(points):
            index += 1
            previous, following = following, to_point(points[min(index, len(points) - 1)])
        point = interpolate_points(previous, following, time)
        overlap = measure_coverage(point, area, 0) + measure_coverage(point, area, margin)
        if overlap:
            first_time, last_time = first_time if total else time, time
            total += overlap
        if overlap > max_overlap:
            max_overlap, peak = overlap, point
    if not total:
        return None
    return step * total, first_time, last_time, (peak.time, peak.x, peak.y, peak.width, peak.height)


cdef inline Point to_point(tuple values) except *:
    cdef Point point
    point.time, point.x, point.y, point.width, point.height = values
    return point


cdef inline Point interpolate_points(Point a, Point b, double time) noexcept:
    cdef double fraction = (time - a.time) / (b.time - a.time) if b.time > a.time else 0
    return Point(time, a.x + fraction * (b.x - a.x), a.y + fraction * (b.y - a.y),
                 a.width + fraction * (b.width - a.width),
                 a.height + fraction * (b.height - a.height))


cdef inline double measure_coverage(Point box, Point area, double margin) noexcept:
    """Return the fraction of `area`, widened by `margin`, that `box` covers."""
    cdef double left = area.x - margin, right = area.x + area.width + margin
    cdef double top = area.y - margin, bottom = area.y + area.height + margin
    return (max(0.0, min(right, box.x + box.width) - max(left, box.x))
            * max(0.0, min(bottom, box.y + box.height) - max(top, box.y))
            / max(1.0, (right - left) * (bottom - top)))
