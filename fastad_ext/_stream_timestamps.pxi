# Mapping a stream's PTS to strictly increasing seconds, and detecting PTS outliers and bursts.

# A larger backward jump is a timestamp reset. A smaller one is an out-of-order frame.
cdef double MAX_BACKWARD_JUMP_SECONDS = 1.0
cdef int MAX_CONSECUTIVE_OUTLIERS = 4


@cython.final
cdef class StreamClock:
    """Maps a stream's PTS to strictly increasing times in seconds.

    Args:
        time_base: Seconds per PTS unit.
        origin_pts: The PTS of time 0, or None to use the first one passed to `advance`.
        nominal_frame_duration: The declared frame duration in seconds.

    Attributes:
        frame_duration: The latest frame interval in seconds, at most `nominal_frame_duration`.
        pts_offset_seconds: Added to all times, for timestamp resets and earlier connections.
        time: The time of the latest frame, or None before the first.
    """

    cdef public double frame_duration, pts_offset_seconds
    cdef public object time
    cdef object numerator, denominator, origin_pts
    cdef double nominal_frame_duration, origin_time

    def __init__(self, time_base, origin_pts, double nominal_frame_duration):
        self.numerator, self.denominator = time_base.as_integer_ratio()
        self.origin_pts = origin_pts
        self.nominal_frame_duration = self.frame_duration = nominal_frame_duration

    def reset_origin(self):
        """Make the next PTS passed to `advance` the origin."""
        self.origin_pts = None

    def advance(self, pts):
        """Advance to the next frame, and return its time in seconds.

        If `pts` is None or does not increase, the time advances by `frame_duration`.
        """
        cdef bint is_first = self.time is None
        cdef double last_time = 0 if is_first else self.time
        cdef double extrapolated_time = (
            self.pts_offset_seconds if is_first else last_time + self.frame_duration
        )
        cdef double time, offset_seconds
        if pts is None:
            self.time = extrapolated_time
            return self.time
        if self.origin_pts is None or (is_first and pts < self.origin_pts):
            self.origin_pts, self.origin_time = pts, extrapolated_time - self.pts_offset_seconds
        time = self.pts_to_seconds(pts)
        if not is_first:
            if time > last_time + 1e-6:
                self.frame_duration = min(self.nominal_frame_duration, time - last_time)
            else:
                if time < last_time - MAX_BACKWARD_JUMP_SECONDS:
                    # A seek point stores whole microseconds, and must give the same times.
                    offset_seconds = self.pts_offset_seconds + extrapolated_time - time
                    self.pts_offset_seconds = rint(offset_seconds * 1e6) / 1e6
                time = extrapolated_time
        self.time = time
        return self.time

    cpdef double pts_to_seconds(self, pts) except? -1:
        """Return the time that `advance(pts)` will return, without changing the clock.

        The result is valid once the clock has started, and until the next timestamp reset.
        """
        cdef double seconds = (pts - (self.origin_pts or 0)) * self.numerator / self.denominator
        return seconds + self.origin_time + self.pts_offset_seconds


def flag_timestamp_outliers(items, get_timestamp, time_base):
    """Yield each item, and whether its timestamp is a jump that later items do not continue.

    `StreamClock` would treat such an outlier as a pause and a reset, and shift all later times.

    Args:
        items: Packets or frames, in stream order. An item that is None has no timestamp.
        get_timestamp: Returns the timestamp of an item, or None if it has none.
        time_base: Seconds per timestamp unit.
    """
    cdef list pending = [], pending_pts = []  # the items since a PTS jump
    cdef bint is_continuous
    cdef object last_pts = None, pts_delta = 0
    cdef object min_tolerance = round(<object>MAX_BACKWARD_JUMP_SECONDS / time_base)
    for item in items:
        pts = None if item is None else get_timestamp(item)
        if pts is None or last_pts is None:
            is_continuous = not pending
        else:
            tolerance = max(min_tolerance, 3 * pts_delta)
            if pending:
                is_continuous = (
                    pending_pts[-1] < last_pts < pts or last_pts < pts < pending_pts[-1] - tolerance
                )
            else:
                is_continuous = abs(pts - last_pts) <= tolerance
        if is_continuous:
            if pending:
                for outlier in pending:
                    yield outlier, outlier is not None and get_timestamp(outlier) is not None
                pending, pending_pts = [], []
            if pts is not None:
                last_pts, pts_delta = pts, 0 if last_pts is None else abs(pts - last_pts)
            yield item, False
            continue
        pending.append(item)
        if pts is not None:
            pending_pts.append(pts)
        if len(pending) > MAX_CONSECUTIVE_OUTLIERS:
            for item in pending:
                yield item, False
            # The jump persists, so it is a real pause or reset.
            last_pts = pending_pts[-1]
            pts_delta = abs(last_pts - pending_pts[-2]) if len(pending_pts) > 1 else 0
            pending, pending_pts = [], []
    for item in pending:
        yield item, False


@cython.final
cdef class Burst:
    """Consecutive frames with nearly equal PTS. A regular frame is a burst of one.

    Attributes:
        items: The frames, in presentation order.
        previous_pts: PTS of the frame before the burst, or None if unknown.
        first_pts: PTS of the first frame.
        last_pts: PTS of the last frame.
        next_pts: PTS of the frame after the burst, or None if unknown.
    """

    cdef readonly list items
    cdef readonly object previous_pts, first_pts, last_pts, next_pts

    @classmethod
    def __class_getitem__(cls, item_type):
        return GenericAlias(cls, item_type)


def split_bursts(items, get_pts, max_pts_delta, Py_ssize_t max_frame_count):
    """Yield `items` as bursts.

    Args:
        items: Frames in presentation order. An item that is None has no PTS.
        get_pts: Returns the PTS of a frame, or None if it has none.
        max_pts_delta: The largest PTS difference between consecutive frames of one burst.
        max_frame_count: A burst ends once it has more frames than this.
    """
    cdef Burst burst = None
    last_pts = None
    for item in items:
        pts = None if item is None else get_pts(item)
        if (
            pts is not None
            and last_pts is not None
            and 0 <= pts - last_pts <= max_pts_delta
            and len(burst.items) <= max_frame_count
        ):
            burst.items.append(item)
        else:
            if burst is not None:
                burst.next_pts = pts
                yield burst
            burst = Burst.__new__(Burst)
            burst.items, burst.previous_pts, burst.first_pts = [item], last_pts, pts
        burst.last_pts = last_pts = pts
    if burst is not None:
        yield burst
