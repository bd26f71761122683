# Temporal resampling to a model's frame interval, and detection of the frames that it skips.

# A relative deviation from the frame interval that needs no resampling.
cdef double RATE_TOLERANCE = 0.1
# A sample within this fraction of a step from a frame snaps to that frame.
cdef double SNAP_TOLERANCE = 0.02

MAX_STEP_RATIO = 1 + RATE_TOLERANCE  # bounds the mean output spacing, in frame intervals


def can_skip_frame(double previous_time, double time, double next_time, double frame_interval):
    """Return whether resampling to `frame_interval` gives zero weight to the frame at `time`.

    `previous_time` and `next_time` are the times of its neighbors. A true result also holds for
    closer neighbors. All arguments are in seconds.
    """
    if max(time - previous_time, next_time - time) >= (1 - RATE_TOLERANCE) * frame_interval:
        return False
    # Steps this short contain at most one sample.
    cdef list samples = list_samples(previous_time, time, frame_interval)
    if samples and samples[0][1] > 0:
        return False
    samples = list_samples(time, next_time, frame_interval)
    return not (samples and samples[0][1] < 1)


@cython.final
cdef class FrameResampler:
    """A streaming resampler to one frame every `frame_interval` seconds.

    Frames within `RATE_TOLERANCE` of that spacing pass through. Other rates are sampled at the
    multiples of `frame_interval`, by linear interpolation. The output for a frame depends only on
    it and its predecessor, so a scan can start at any frame.
    """

    cdef double frame_interval
    cdef object previous_time, previous_pyramid

    def __init__(self, double frame_interval):
        self.frame_interval = frame_interval
        self.previous_pyramid = np.empty(0, np.uint8)

    def push(self, double time, pyramid):
        """Add a frame, and return the (time, pyramid) samples since the previous frame.

        Args:
            time: The frame's time, in seconds.
            pyramid: Contiguous uint8 of shape (pyramid_pixel_count,), or None for a skipped frame.
                If corruption makes a skipped frame necessary, the last pyramid substitutes for it.

        Raises:
            ValueError: Two pyramids that must be blended differ in size, or are not uint8.
        """
        previous_time, previous_pyramid = self.previous_time, self.previous_pyramid
        if pyramid is None:
            pyramid = previous_pyramid
        self.previous_time, self.previous_pyramid = time, pyramid
        if previous_time is None:
            return [(time, pyramid)]
        return [
            (sample_time, blend_pyramids(previous_pyramid, pyramid, weight))
            for sample_time, weight in list_samples(previous_time, time, self.frame_interval)
        ]


cdef list list_samples(double previous_time, double time, double frame_interval):
    """Return the time of each sample between two frames, and the later frame's weight in it."""
    if fabs(time - previous_time - frame_interval) <= RATE_TOLERANCE * frame_interval:
        return [(time, 1.0)]
    cdef double first_index = floor(previous_time / frame_interval + SNAP_TOLERANCE) + 1
    cdef double sample_count = floor(time / frame_interval + SNAP_TOLERANCE) + 1 - first_index
    cdef double sample_time, weight
    cdef list samples = []
    while len(samples) < sample_count:
        sample_time = (first_index + len(samples)) * frame_interval
        weight = (sample_time - previous_time) / (time - previous_time)
        if not SNAP_TOLERANCE < weight < 1 - SNAP_TOLERANCE:
            weight = 1 if weight > 0.5 else 0
        samples.append((min(sample_time, time), weight))
    return samples


cdef blend_pyramids(previous_pyramid, next_pyramid, double weight):
    """Return (1 - weight) * previous_pyramid + weight * next_pyramid, in 8-bit fixed point."""
    if weight == 0 or weight == 1:
        return next_pyramid if weight else previous_pyramid
    blended_pyramid = np.empty(len(next_pyramid), np.uint8)
    cdef ByteView before = view_bytes(previous_pyramid), after = view_bytes(next_pyramid)
    cdef ByteView out = view_bytes(blended_pyramid, PyBUF_WRITABLE)
    if not before.size == after.size == out.size:
        raise ValueError(
            f"both pyramids must have {out.size} bytes, got {before.size} and {after.size}"
        )
    blend_bytes(before.data, after.data, <uint16_t>rint(256 * weight), out.size, out.data)
    return blended_pyramid


cdef multiversion_void blend_bytes(const uint8_t *before, const uint8_t *after, uint16_t weight,
                                   Py_ssize_t size, uint8_t *out) noexcept nogil:
    cdef uint16_t complement = 256 - weight
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = <uint16_t>(before[i] * complement + after[i] * weight + 128) >> 8
