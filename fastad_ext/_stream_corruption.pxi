# Tracking which decoded frames are corrupt, or are predicted from a corrupt frame.
#
# Decoders conceal errors: they interpolate a corrupt frame and predict later frames from it, or
# drop frames without reporting an error.

cdef enum:
    MAX_HEADER_PACKET_BYTES = 4096
    ZERO_RUN_BYTES = 256  # shorter than a lost disk sector, and longer than valid slice data allows


@cython.final
@cython.internal
cdef class CorruptionTracker:
    """Matches the packets that enter a decoder with its frames, to find corrupt and lost frames.

    Args:
        media: The `MediaStream` that is decoded.
        context: The codec context that decodes it.

    Attributes:
        is_error_propagating: True from a corrupt or lost frame until the next clean keyframe.
    """

    cdef bint is_error_propagating
    cdef object context, min_expected_pts
    cdef bint is_h264, is_hevc  # in these, each packet with a slice decodes to exactly one frame
    cdef bint is_intra_only, needs_synthetic_pts, is_corrupt_flag_exact
    cdef long long packet_count, frame_count
    cdef dict pending_pts  # ordered set: packets whose frame is not output yet
    cdef set clean_keyframe_pts

    def __cinit__(self, media, context):
        self.context = context
        self.is_h264, self.is_hevc = context.name == "h264", context.name == "hevc"
        self.is_intra_only = context.codec.intra_only
        self.needs_synthetic_pts = media.is_timed_by_dts or not media.has_timestamps
        # Other demuxers flag the packet after a loss, which may itself be intact.
        self.is_corrupt_flag_exact = media.container.format.name == "mpegts"
        self.reset()

    cdef reset(self):
        """Clear the decoding state, as after a seek."""
        self.pending_pts, self.clean_keyframe_pts = {}, set()
        self.frame_count, self.min_expected_pts = 0, math.inf
        self.is_error_propagating = False

    cdef bint check_packet(self, packet, bint is_skipped) except -1:
        """Register a packet before decoding, and return whether it is corrupt or follows a loss.

        Args:
            packet: The next packet. In H.264 and HEVC without a stored PTS, its `pts` is set to
                a sequence number.
            is_skipped: Whether the decoder may discard the packet's frame.
        """
        cdef bint is_flagged = packet.is_corrupt, is_keyframe = packet.is_keyframe
        cdef bint is_data_corrupt = is_flagged and self.is_corrupt_flag_exact
        cdef ByteView data
        if self.is_h264 or self.is_hevc:
            self.packet_count += 1
            if self.needs_synthetic_pts:
                packet.pts = self.packet_count
            data = view_bytes(packet)
            is_data_corrupt |= has_zero_run(data)
            if (is_keyframe or not is_skipped) and not packet.is_discard:
                pts = packet.pts
                if pts is not None and self.has_slice_data(data):
                    self.pending_pts[pts] = None
        if is_data_corrupt or is_flagged:
            self.start_error_propagation()
            self.clean_keyframe_pts.clear()
        if is_keyframe and not is_data_corrupt:
            self.clean_keyframe_pts.add(packet.pts)
        return is_data_corrupt or is_flagged

    cdef bint record_decode_error(self, packet) except -1:
        """Register that decoding `packet` failed, and return whether that lost a frame.

        Some recorders store a header as a separate packet. Decoders reject it, but no frame is
        lost. `packet` is None if the error occurred while flushing.
        """
        if packet is not None:
            self.pending_pts.pop(packet.pts or 0, None)
            if not self.has_slice_data(view_bytes(packet)):
                return False
        self.start_error_propagation()
        self.clean_keyframe_pts.clear()
        return True

    cdef bint detect_loss_before(self, frame) except -1:
        """Return whether the decoder dropped frames before `frame`.

        Call it for each decoded frame, and with None at the end of the stream.
        """
        cdef bint has_frame = frame is not None
        cdef list overdue_pts = []
        pts = frame.pts if has_frame else None
        if has_frame and frame.interlaced_frame:  # each packet may hold only one field
            self.pending_pts.clear()
        if has_frame and not self.frame_count:
            self.set_min_expected_pts(frame)
        self.frame_count += 1
        if self.frame_count <= REORDER_DEPTH:
            self.pending_pts = {
                packet_pts: None
                for packet_pts in self.pending_pts
                if packet_pts >= self.min_expected_pts
            }
        if has_frame and pts not in self.pending_pts:
            return False
        for packet_pts in self.pending_pts:
            if packet_pts == pts:
                break
            overdue_pts.append(packet_pts)
        self.pending_pts.pop(pts or 0, None)
        if not overdue_pts:
            return False
        if has_frame and not frame.key_frame and len(overdue_pts) <= self.context.reorder_depth:
            return False
        for packet_pts in overdue_pts:
            self.pending_pts.pop(packet_pts, None)
        self.start_error_propagation()
        return True

    cdef bint check_frame(self, frame) except -1:
        """Register a decoded `frame`, and return whether it or a reference frame may be corrupt."""
        cdef bint is_corrupt = frame.is_corrupt
        if self.is_intra_only:
            return is_corrupt
        if frame.key_frame and frame.pts in self.clean_keyframe_pts:
            self.clean_keyframe_pts.remove(frame.pts)
            if self.is_error_propagating and not is_corrupt:
                self.set_min_expected_pts(frame)
                self.is_error_propagating, self.frame_count = False, 1
        if is_corrupt:
            self.start_error_propagation()
        return self.is_error_propagating

    cdef set_min_expected_pts(self, frame):
        """Expect no output before `frame`: leading frames may validly be dropped in an open GOP."""
        cdef bint is_order_unknown = self.needs_synthetic_pts and self.context.has_b_frames
        self.min_expected_pts = (frame.pts or 0) + REORDER_DEPTH * is_order_unknown

    cdef void start_error_propagation(self) noexcept:
        self.is_error_propagating = not self.is_intra_only

    cdef bint has_slice_data(self, ByteView data) except -1:
        """Return False only if `data` consists of well-formed NAL units that are not slices."""
        return not (self.is_h264 or self.is_hevc) or may_have_slices(data, self.is_h264)


cdef bint may_have_slices(ByteView data, bint is_h264) except -1:
    if data.size > MAX_HEADER_PACKET_BYTES:
        return True
    cdef list nal_headers = list_nal_headers(data)
    cdef int header
    for header in nal_headers:
        if header > 127 or (1 <= header & 31 <= 5 if is_h264 else header < 64):
            return True
    return not nal_headers


def is_intact_frame(data, bint is_h264):
    """Return whether the H.264 or else HEVC packet `data` has slices, and no zero-filled hole."""
    cdef ByteView view = view_bytes(data)
    return may_have_slices(view, is_h264) and not has_zero_run(view)


cdef bint has_zero_run(ByteView view) noexcept:
    """Return whether the first long run of zeros, if any, is not padding after a NAL unit."""
    cdef const uint8_t *data = view.data
    cdef Py_ssize_t start, end, offset = ZERO_RUN_BYTES - 1
    while offset < view.size:  # every long run contains one of the tested bytes
        if data[offset] == 0:
            start = end = offset
            while start and data[start - 1] == 0:
                start -= 1
            while end < view.size and data[end] == 0:
                end += 1
            if end - start >= ZERO_RUN_BYTES:
                return end < view.size and data[end] != 1
        offset += ZERO_RUN_BYTES
    return False


def parse_nal_headers(data):
    """Return the first byte of each NAL unit in length-prefixed or Annex B `data`, or else b""."""
    return bytes(list_nal_headers(view_bytes(data)))


cdef list list_nal_headers(ByteView view):
    cdef const uint8_t *data = view.data
    cdef const uint8_t *match
    cdef long long length, offset = 0
    cdef list headers = []
    while offset + 4 < view.size:
        length = <long long>data[offset] << 24
        length |= data[offset + 1] << 16 | data[offset + 2] << 8 | data[offset + 3]
        if length == 0:
            break
        headers.append(data[offset + 4])
        offset += 4 + length
    if offset == view.size:
        return headers
    headers = []
    if not data[:min(view.size, 4)].startswith((b"\0\0\1", b"\0\0\0\1")):
        return headers
    offset = 2  # of the last byte of a start code
    while offset < view.size - 1:
        match = <const uint8_t *>memchr(data + offset, 1, view.size - 1 - offset)
        if match == NULL:
            break
        offset = match - data + 1
        if match[-1] == 0 and match[-2] == 0:
            headers.append(match[1])
            offset += 3
    return headers
