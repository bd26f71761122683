# Predicting, before decoding, which frames the caller does not need.


def mark_skippable_packets(packets, media, StreamClock clock not None, can_skip, skip_count):
    """Yield each packet with its PTS if its frame can be skipped, or else with None.

    Args:
        packets: An iterator over video packets, in decoding order.
        media: Their `MediaStream`.
        clock: The clock that the consumer advances. No frame is skipped until it has started.
        can_skip: Selects the frames that the caller does not need. It takes the times in seconds
            of the previous frame, the frame itself and the next frame.
        skip_count: The number of leading frames that the caller does not need.
    """
    cdef list lookahead = [], sorted_pts = []
    # With B-frames, trust the PTS only once it is seen to be reordered too. Otherwise frames may
    # leave the decoder with the PTS of other frames.
    cdef bint is_pts_reliable = media.is_timed_by_dts or not media.stream.cctx.has_b_frames
    cdef Py_ssize_t lookahead_count = 1 if is_pts_reliable else REORDER_DEPTH
    last_dts, get_pts, max_burst_pts_delta = None, media.get_pts, media.max_burst_pts_delta
    skip_count -= lookahead_count

    def mark_next_packet():
        packet, pts = lookahead.pop(0)
        if pts is None or not is_pts_reliable or clock.time is None:
            return packet, None
        if packet.is_corrupt or packet.is_discard:
            return packet, None
        cdef Py_ssize_t index = find_sorted_index(sorted_pts, pts)
        if not 0 < index < len(sorted_pts) - 1:
            return packet, None
        previous_pts, next_pts = sorted_pts[index - 1], sorted_pts[index + 1]
        # The times of a burst are known only once it has been decoded and smoothed.
        if min(pts - previous_pts, next_pts - pts) <= max_burst_pts_delta:
            return packet, None
        is_skippable = skip_count > 0 or can_skip(
            clock.pts_to_seconds(previous_pts),
            clock.pts_to_seconds(sorted_pts[index]),
            clock.pts_to_seconds(next_pts),
        )
        return packet, pts if is_skippable else None

    try:
        for packet in packets:
            pts, dts = get_pts(packet), packet.dts
            lookahead.append((packet, pts))
            if dts is not None:
                if last_dts is not None and dts <= last_dts:  # after a reset, times need decoding
                    for packet, _ in lookahead:
                        yield packet, None
                    for packet in packets:
                        yield packet, None
                    return
                last_dts = dts
            if pts is not None:
                if sorted_pts and pts < sorted_pts[-1]:
                    is_pts_reliable = True
                sorted_pts.insert(find_sorted_index(sorted_pts, pts), pts)
                if len(sorted_pts) > 4 * REORDER_DEPTH:
                    del sorted_pts[0]
            if len(lookahead) > lookahead_count:
                skip_count -= 1
                yield mark_next_packet()
        while lookahead:
            yield mark_next_packet()
    finally:
        # Cython's closure refers to this scope, and the cycle would keep the decoder's frames.
        mark_next_packet = None


cdef Py_ssize_t find_sorted_index(list sorted_values, value) except -1:
    """Return `bisect_left(sorted_values, value)`, for a value that is near the end."""
    cdef Py_ssize_t index = len(sorted_values)
    while index and sorted_values[index - 1] >= value:
        index -= 1
    return index
