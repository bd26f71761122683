# The connected components of the foreground, and their features.


cdef struct History:
    Py_ssize_t rows, cols, size
    # Each cell's timers count down the frames for which it is held, stale or near a nuisance.
    uint16_t hold_frames, stale_frames, nuisance_frames
    uint16_t *hold_timers
    uint16_t *stale_timers
    uint16_t *nuisance_timers
    int stale_percent  # of the static cells
    uint8_t *motion  # with a row of zeros before and after
    uint8_t *is_near_motion
    uint8_t *temporary  # 2 * size
    uint16_t *selected


def extract_blobs(const uint16_t[:, :, :, :] pixel_masks not None,
                  const uint8_t[:, :, :] edge_contrasts not None,
                  const uint8_t[:, :, :] motion_masks not None,
                  const uint8_t[:, :, :] kinds not None, const float[:, :, :, :] flow not None,
                  const uint8_t[:] is_valid not None, const uint8_t[:] is_rain not None,
                  const uint8_t[:] has_background not None, int start, int stop,
                  int hold_frames, int stale_frames, int slow_lag, int nuisance_frames,
                  int onset_lag, int lookahead, int max_count, uint16_t[:, ::1] scratch not None,
                  uint8_t[:, ::1] blocks not None, int32_t[::1] stack not None,
                  float[:, ::1] out not None):
    """Write blobs to `out` and return their count; see `objects.extract_blobs`.

    For maps of (rows, cols) cells, `scratch` has shape (7, (rows + 2) * cols), `blocks`
    (2 * rows + 4, 2 * cols + 2), and `stack` (4 * rows * cols + 1,). The first two must be zero.
    """
    cdef int frame_count = <int>motion_masks.shape[0]
    cdef int rows = <int>motion_masks.shape[1], cols = <int>motion_masks.shape[2]
    require_range("motion_masks.shape[1]", rows, 1, 1024)
    require_range("motion_masks.shape[2]", cols, 1, 1024)
    require_range("the cell count", rows * cols, 1, 65534)  # cells are counted in 16 bits
    require_range("stop", stop, 0, frame_count)
    require_range("start", start, 0, stop)
    require_range("hold_frames", hold_frames, 0, 10000)
    require_range("stale_frames", stale_frames, 0, 10000)
    require_range("slow_lag", slow_lag, 0, 10000)
    require_range("nuisance_frames", nuisance_frames, 0, 10000)
    require_range("onset_lag", onset_lag, 1, 1000)
    require_range("lookahead", lookahead, 0, 10000)
    require_range("max_count", max_count, 1, 10000)
    require_maps("motion_masks", motion_masks, frame_count, rows, cols)
    require_pixel_masks(pixel_masks, frame_count, rows, cols)
    require_maps("edge_contrasts", edge_contrasts, frame_count, rows, cols)
    require_maps("kinds", kinds, frame_count, rows, cols)
    require_shape("flow", flow.shape, (frame_count, rows, cols, 3))
    require_contiguous_maps("flow", flow.shape, flow.strides, 4, sizeof(float))
    require_shape("is_valid", is_valid.shape, (frame_count,))
    require_shape("is_rain", is_rain.shape, (frame_count,))
    require_shape("has_background", has_background.shape, (frame_count,))
    require_shape("scratch", scratch.shape, (7, (rows + 2) * cols))
    require_shape("blocks", blocks.shape, (2 * rows + 4, 2 * cols + 2))
    require_shape("stack", stack.shape, (4 * rows * cols + 1,))
    require_shape("out", out.shape, ((stop - start) * max_count + 1, COLUMN_COUNT))
    cdef History history = History(
        rows, cols, rows * cols, hold_frames, stale_frames, nuisance_frames, &scratch[0, 0],
        &scratch[1, 0], &scratch[2, 0], 0, <uint8_t *>&scratch[3, 0] + cols,
        <uint8_t *>&scratch[4, 0], <uint8_t *>&scratch[5, 0], &scratch[6, 0])
    cdef int t, later, count = 0, first, i
    cdef bint has_blocks, can_be_slow
    with nogil:
        for t in range(max(0, start - nuisance_frames), start):
            update_nuisances(&history, &motion_masks[t, 0, 0], &kinds[t, 0, 0], is_rain[t])
        for t in range(max(0, start - hold_frames - stale_frames), stop):
            can_be_slow = 1 < slow_lag <= t and is_valid[t - slow_lag]
            update_history(&history, &motion_masks[t, 0, 0], &pixel_masks[t, 0, 0, 0],
                           &pixel_masks[t - 1, 0, 0, 0] if can_be_slow else NULL,
                           &pixel_masks[t - slow_lag, 0, 0, 0] if can_be_slow else NULL)
            if t < start:
                continue
            update_nuisances(&history, &motion_masks[t, 0, 0], &kinds[t, 0, 0], is_rain[t])
            select_blocks(&history, &pixel_masks[t, 0, 0, 0], has_background[t], &blocks[2, 1],
                          &has_blocks)
            if not has_blocks:
                continue
            mask_edge_contrasts(&history, &edge_contrasts[t, 0, 0], &kinds[t, 0, 0])
            first = count
            count += find_blobs(&blocks[0, 0], rows, cols, &stack[0], history.temporary,
                                &flow[t, 0, 0, 0], max_count, &out[first, 0])
            for i in range(first, count):
                out[i, FRAME] = t - start
                for later in range(max(t, onset_lag), min(t + lookahead + 1, frame_count)):
                    out[i, ONSET] = max(out[i, ONSET], measure_onset(
                        &flow[later, 0, 0, 0], &flow[later - onset_lag, 0, 0, 0], rows, cols,
                        onset_lag, &out[i, 0]))
    return count


cdef inline uint16_t advance_timer(uint16_t timer, uint16_t restarts,
                                   uint16_t frame_count) noexcept nogil:
    """Return a timer that is positive from a restart until `frame_count` frames after it."""
    timer = max(timer, <uint16_t>1) - 1
    return <uint16_t>(frame_count + 1) if restarts else timer


cdef multiversion_void update_history(History *history, const uint8_t *motion_mask,
                                      const uint16_t *foreground, const uint16_t *previous,
                                      const uint16_t *earlier) noexcept nogil:
    """Advance the hold and stale timers by a frame.

    A cell also moves if two of its pixels are in `foreground` and `previous` but not in `earlier`,
    unless those are NULL. A stale cell differs from the background although nothing has moved near
    it.
    """
    cdef Py_ssize_t i, size = history.size
    cdef uint8_t *motion = history.motion
    cdef uint8_t *is_near = history.is_near_motion
    cdef uint16_t *hold_timers = history.hold_timers
    cdef uint16_t *stale_timers = history.stale_timers
    cdef uint16_t bits, hold_frames = history.hold_frames, stale_frames = history.stale_frames
    cdef uint16_t is_static, is_stale, slow_count = 0, static_count = 1, stale_count = 0
    if earlier:
        for i in range(size):
            bits = foreground[i] & previous[i] & ~earlier[i]
            bits = <uint16_t>(bits & (bits - 1)) != 0
            motion[i] = <uint8_t>bits
            slow_count += bits
    if slow_count and 100 * slow_count < MAX_SLOW_PERCENT * size:
        for i in range(size):
            motion[i] |= motion_mask[i]
    else:
        memcpy(motion, motion_mask, size)
    filter_3x3(motion, history.rows, history.cols, history.temporary, is_near)
    for i in range(size):
        hold_timers[i] = advance_timer(hold_timers[i], is_near[i], hold_frames)
    for i in range(size):
        is_static = hold_timers[i] == 0
        is_stale = (is_static & (<uint16_t>(foreground[i] & 0x0F0F) != 0)
                    & (<uint16_t>(foreground[i] & 0xF0F0) != 0))
        stale_timers[i] = advance_timer(stale_timers[i], is_stale, stale_frames)
        static_count += is_static
        stale_count += is_stale
    history.stale_percent = 100 * stale_count // static_count


cdef multiversion_void update_nuisances(History *history, const uint8_t *motion_mask,
                                        const uint8_t *kinds, bint is_rain) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint16_t *timers = history.nuisance_timers
    cdef uint16_t frame_count = history.nuisance_frames
    for i in range(history.size):
        timers[i] = advance_timer(timers[i], is_nuisance(kinds[i], is_rain) & motion_mask[i],
                                  frame_count)


cdef multiversion_void mask_edge_contrasts(History *history, const uint8_t *edge_contrasts,
                                           const uint8_t *kinds) noexcept nogil:
    """Copy `edge_contrasts` to `temporary`, with 0 near a recent nuisance unless an object moves.

    A web stays in the foreground where it pauses, although it is recognized only where it moves.
    """
    cdef Py_ssize_t i, size = history.size
    cdef const uint16_t *timers = history.nuisance_timers
    cdef uint8_t *out = history.temporary
    for i in range(size):
        out[i] = timers[i] != 0
    filter_3x3(out, history.rows, history.cols, out + size, out)
    for i in range(size):
        out[i] = edge_contrasts[i] & <uint8_t>((out[i] & (kinds[i] != OPAQUE)) - 1)


cdef multiversion_void select_blocks(History *history, const uint16_t *masks, bint has_background,
                                     uint8_t *blocks, bint *has_blocks) noexcept nogil:
    """Write each block's foreground pixels to `blocks`, which is zero and has a border."""
    cdef Py_ssize_t i, row, cols = history.cols, size = history.size, stride = 2 * cols + 2
    cdef const uint8_t *motion = history.motion
    cdef const uint8_t *is_near = history.is_near_motion
    cdef const uint16_t *hold_timers = history.hold_timers
    cdef const uint16_t *stale_timers = history.stale_timers
    cdef uint8_t *is_inside = history.temporary
    cdef uint16_t *selected = history.selected
    cdef uint16_t foreground, transients, union_bits = 0
    cdef uint16_t is_all_stale = not has_background or history.stale_percent > MAX_STALE_PERCENT
    # The inside of a uniform object does not change, but lies between cells that do.
    for i in range(size):
        is_inside[i] = <uint8_t>(motion[i] + (motion[i - cols] & motion[i + cols])
                                 + (motion[i - 1] & motion[i + 1])) >= 2
    for row in range(history.rows):
        i = row * cols
        is_inside[i] = motion[i] & motion[i - cols] & motion[i + cols]
        i += cols - 1
        is_inside[i] = motion[i] & motion[i - cols] & motion[i + cols]
    for i in range(size):
        foreground = masks[i] & <uint16_t>-(hold_timers[i] != 0)
        transients = (masks[size + i] | <uint16_t>-is_inside[i]) & <uint16_t>-is_near[i]
        selected[i] = transients if <uint16_t>(stale_timers[i] | is_all_stale) else foreground
        union_bits |= selected[i]
    has_blocks[0] = union_bits != 0
    for row in range(history.rows if union_bits else 0):
        for i in range(cols):
            blocks[2 * i], blocks[2 * i + 1] = selected[i] & 15, selected[i] >> 8 & 15
        blocks += stride
        for i in range(cols):
            blocks[2 * i], blocks[2 * i + 1] = selected[i] >> 4 & 15, selected[i] >> 12
        blocks += stride
        selected += cols


cdef int find_blobs(uint8_t *blocks, int rows, int cols, int32_t *stack,
                    const uint8_t *edge_contrasts, const float *flow, int max_count,
                    float *out) noexcept nogil:
    """Write the largest components of `blocks` to `out`, and return their count.

    `out` has `max_count + 1` rows. All of `blocks` is cleared.
    """
    cdef Py_ssize_t seed = 0, block_count = (2 * rows + 4) * (2 * cols + 2)
    cdef int i, count = 0
    cdef float *blob
    cdef float *smallest
    while True:
        seed, blob = find_nonzero(blocks, seed, block_count), out + count * COLUMN_COUNT
        if seed == block_count:
            return count
        fill_blob(<int>seed, blocks, cols, stack, edge_contrasts, flow, blob)
        if blob[AREA] < MIN_BLOB_PIXELS:
            continue
        if count < max_count:
            count += 1
            continue
        smallest = out
        for i in range(1, count + 1):
            if out[i * COLUMN_COUNT + AREA] < smallest[AREA]:
                smallest = out + i * COLUMN_COUNT
        if smallest != blob:
            memcpy(smallest, blob, COLUMN_COUNT * sizeof(float))


cdef inline void fill_blob(int seed, uint8_t *blocks, int cols, int32_t *stack,
                           const uint8_t *edge_contrasts, const float *flow,
                           float *out) noexcept nogil:
    """Describe the component of `blocks` at `seed` in `out`, and clear its blocks.

    Blocks are connected across a vertical gap of one block, which a belt or collar may leave.
    """
    cdef int stride = 2 * cols + 2, size = 1, block_count = 0, index, bits, row, col, count
    cdef int left = 1 << 20, top = 1 << 20, right = 0, bottom = 0, i, c, cell
    cdef int[NEIGHBOR_COUNT] neighbors
    cdef int[NEIGHBOR_COUNT] offsets = [-2 * stride, -stride - 1, -stride, -stride + 1, -1, 1,
                                        stride - 1, stride, stride + 1, 2 * stride]
    cdef float weight, dy
    cdef float blob[COLUMN_COUNT]
    memset(blob, 0, sizeof(blob))
    stack[0], blocks[seed] = seed << 4 | blocks[seed], 0
    while size:
        size -= 1
        index, bits = stack[size] >> 4, stack[size] & 15
        # All loads come before the stores, whose addresses depend on them.
        for i in range(NEIGHBOR_COUNT):
            neighbors[i] = blocks[index + offsets[i]]
        for i in range(NEIGHBOR_COUNT):
            blocks[index + offsets[i]] = 0
            stack[size] = (index + offsets[i]) << 4 | neighbors[i]
            size += neighbors[i] != 0
        row, col = index // stride - 2, index % stride - 1
        left, right = min(left, 2 * col + (not bits & 5)), max(right, 2 * col + 1 + (bits & 10 > 0))
        top, bottom = min(top, 2 * row + (not bits & 3)), max(bottom, 2 * row + 1 + (bits > 3))
        count = (bits & 1) + (bits >> 1 & 1) + (bits >> 2 & 1) + (bits >> 3)
        blob[AREA] += count
        blob[CENTER_X] += count * (2 * col + <float>0.5) + (bits >> 1 & 1) + (bits >> 3)
        blob[CENTER_Y] += count * (2 * row + <float>0.5) + (bits >> 2 & 1) + (bits >> 3)
        cell, block_count = (row >> 1) * cols + (col >> 1), block_count + 1
        blob[EDGE_CONTRAST] += edge_contrasts[cell]
        weight = flow[3 * cell + 2] / 4
        if not weight > 0:
            continue
        dy = flow[3 * cell + 1]
        blob[FLOW_WEIGHT] += weight
        blob[FLOW_X] += weight * flow[3 * cell]
        blob[FLOW_Y] += weight * dy
        blob[DESCENT] += weight * max(dy, <float>0)
    blob[LEFT], blob[TOP], blob[RIGHT], blob[BOTTOM] = left, top, right, bottom
    blob[CENTER_X] /= blob[AREA]
    blob[CENTER_Y] /= blob[AREA]
    blob[EDGE_CONTRAST] /= block_count
    if blob[FLOW_WEIGHT] > 0:
        for c in range(FLOW_X, ONSET):
            blob[c] *= 4 / blob[FLOW_WEIGHT]
    memcpy(out, blob, sizeof(blob))


cdef float measure_onset(const float *flow, const float *earlier_flow, int rows, int cols, int lag,
                         const float *blob) noexcept nogil:
    """Return the mean speed in the blob's box, counting only flow that had none `lag` earlier."""
    cdef int row, col, r, c
    cdef float dx, dy, weight, total = 0, total_weight = 5  # a few vectors are no evidence
    cdef const float *vector
    for row in range(<int>blob[TOP] // 4, (<int>blob[BOTTOM] + 3) // 4):
        for col in range(<int>blob[LEFT] // 4, (<int>blob[RIGHT] + 3) // 4):
            vector = flow + 3 * (row * cols + col)
            dx, dy, weight = vector[0], vector[1], vector[2]
            if not weight > 0:
                continue
            total_weight += weight
            if not dx * dx + dy * dy < 1e6:
                continue
            r, c = <int>(row - lag * dy + 1024.5) - 1024, <int>(col - lag * dx + 1024.5) - 1024
            # What enters the image has no earlier flow either.
            if 0 <= r < rows and 0 <= c < cols and not earlier_flow[3 * (r * cols + c) + 2]:
                total += weight * sqrtf(dx * dx + dy * dy)
    return 4 * total / total_weight
