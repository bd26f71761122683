# Sums along optical flow, and the weights and vectors of moving cells.

cdef struct TrajectoryField:
    const char *flow  # of frame 0
    const char *scores
    Py_ssize_t flow_stride, score_stride  # bytes between frames
    int frame_count, rows, cols, lookback, lookahead
    float min_score, gain


def sum_along_trajectories(const float[:, :, :, :] flow not None,
                           const float[:, :, :] scores not None, int first_frame, int lookback,
                           int lookahead, float min_score, float gain,
                           float[:, :, ::1] out not None):
    """See `grid.sum_along_trajectories`."""
    cdef int frame_count = <int>flow.shape[0], rows = <int>flow.shape[1], cols = <int>flow.shape[2]
    require_dense_flow(flow)
    require_dense_maps[float]("scores", scores, (frame_count, rows, cols))
    require_shape("out", out.shape, (out.shape[0], rows, cols))
    require_range("first_frame", first_frame, 0, frame_count - out.shape[0])
    cdef TrajectoryField field = TrajectoryField(
        <const char *>&flow[0, 0, 0, 0], <const char *>&scores[0, 0, 0], flow.strides[0],
        scores.strides[0], frame_count, rows, cols, lookback, lookahead, min_score, gain)
    cdef int i
    with nogil:
        for i in range(out.shape[0]):
            sum_frame_trajectories(&field, first_frame + i, &out[i, 0, 0])


cdef multiversion_void sum_frame_trajectories(const TrajectoryField *field, int frame,
                                              float *out) noexcept nogil:
    cdef const float *flow = <const float *>(field.flow + frame * field.flow_stride)
    cdef const float *scores = <const float *>(field.scores + frame * field.score_stride)
    cdef Py_ssize_t start = 0, stop, cell, count = 0, cell_count = field.rows * field.cols
    cdef int seeds[BATCH_SIZE]
    cdef int seed_count
    cdef float min_score = field.min_score
    memset(out, 0, cell_count * sizeof(float))
    if min_score >= 0 and not has_nonzero(scores, cell_count * sizeof(float)):
        return
    while start < cell_count:
        stop, seed_count = min(start + <Py_ssize_t>SCAN_LENGTH, cell_count), 0
        for cell in range(start, stop):
            seed_count += scores[cell] > min_score
        if seed_count:
            for cell in range(start, stop):
                seeds[count] = <int>cell
                count += (scores[cell] > min_score) & (flow[3 * cell + 2] != 0)
        start = stop
        if count > BATCH_SIZE - SCAN_LENGTH or (count and start == cell_count):
            sum_batch(field, frame, seeds, count, out)
            count = 0


cdef void sum_batch(const TrajectoryField *field, int frame, int *seeds, Py_ssize_t count,
                    float *out) noexcept nogil:
    """Write the sums of the trajectories that start in the cells `seeds` to the map `out`.

    They advance together, so that the compiler can vectorize a step. `seeds` is padded to whole
    vectors, within `BATCH_SIZE`.
    """
    cdef int direction, step, t, cols = field.cols
    cdef Py_ssize_t i, cell, padded_count = (count + 7) & -8
    cdef float width = field.cols, height = field.rows, sign, weight, straightness
    cdef float[BATCH_SIZE] x, y, dx, dy, flow_x, flow_y, flow_weight
    cdef float[BATCH_SIZE] total, net_x, net_y, path_length
    cdef int[BATCH_SIZE] cells
    cdef const float *flow
    cdef const float *scores = <const float *>(field.scores + frame * field.score_stride)
    for i in range(count, padded_count):
        seeds[i] = seeds[0]
    for i in range(padded_count):
        total[i] = scores[seeds[i]]
        net_x[i] = net_y[i] = path_length[i] = flow_x[i] = flow_y[i] = flow_weight[i] = 0
    for direction in range(-1, 2, 2):
        t, sign = frame, direction
        flow = <const float *>(field.flow + t * field.flow_stride)
        for i in range(padded_count):
            dx[i], dy[i] = flow[3 * seeds[i]], flow[3 * seeds[i] + 1]
            x[i] = seeds[i] % cols + <float>0.5 + sign * dx[i]
            y[i] = seeds[i] // cols + <float>0.5 + sign * dy[i]
        for step in range(min(field.lookback, frame) if direction < 0
                          else min(field.lookahead, field.frame_count - 1 - frame)):
            t += direction
            flow = <const float *>(field.flow + t * field.flow_stride)
            scores = <const float *>(field.scores + t * field.score_stride)
            for i in range(padded_count):
                cells[i] = find_cell(x[i], y[i], width, height, cols)
            for i in range(count):
                cell = cells[i]
                if cell >= 0:
                    total[i] += scores[cell]
                    flow_x[i], flow_y[i] = flow[3 * cell], flow[3 * cell + 1]
                    flow_weight[i] = flow[3 * cell + 2]
                else:  # its velocity stays constant, so it never returns to the map
                    flow_x[i] = flow_y[i] = flow_weight[i] = 0
            for i in range(padded_count):
                weight = flow_weight[i] / 4
                dx[i] += weight * (flow_x[i] - dx[i])
                dy[i] += weight * (flow_y[i] - dy[i])
                net_x[i] += weight * flow_x[i]
                net_y[i] += weight * flow_y[i]
                path_length[i] += weight * (fabsf(flow_x[i]) + fabsf(flow_y[i]))
                x[i] += sign * dx[i]
                y[i] += sign * dy[i]
    for i in range(count):
        if path_length[i]:
            straightness = (fabsf(net_x[i]) + fabsf(net_y[i])) / path_length[i]
            total[i] *= min(max(<float>2.5 * straightness - 1, <float>0), <float>1)
        out[seeds[i]] = total[i] * field.gain


cdef union FloatBits:
    float value
    int32_t bits


cdef inline int find_cell(float x, float y, float width, float height, int cols) noexcept nogil:
    """Return the index of the cell at (x, y), or -1 outside the map, without a branch."""
    cdef int32_t is_inside = -((x >= 0) & (x < width) & (y >= 0) & (y < height))
    cdef FloatBits column, row
    column.value, row.value = x, y
    column.bits &= is_inside
    row.bits &= is_inside
    return (<int>row.value * cols + <int>column.value) | ~is_inside


def compute_motion_weights(const float[:, :, :, :] flow not None,
                           const uint8_t[:, :, ::1] transient_counts not None, float gain,
                           float[:, :, ::1] out not None):
    """See `grid.compute_motion_weights`."""
    require_dense_flow(flow)
    shape = flow.shape[0], flow.shape[1], flow.shape[2]
    require_shape("transient_counts", transient_counts.shape, shape)
    require_shape("out", out.shape, shape)
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            compute_frame_weights(&flow[i, 0, 0, 0], &transient_counts[i, 0, 0],
                                  out.shape[1] * out.shape[2], gain, &out[i, 0, 0])


cdef multiversion_void compute_frame_weights(const float *flow, const uint8_t *transient_counts,
                                             Py_ssize_t cell_count, float gain,
                                             float *out) noexcept nogil:
    cdef Py_ssize_t i
    cdef FloatBits weight, match_weight, limit
    limit.value = 1
    # Nonnegative floats are ordered as their bits, whose comparison the compiler vectorizes.
    for i in range(cell_count):
        weight.value, match_weight.value = transient_counts[i] * gain, flow[3 * i + 2]
        weight.bits = max(min(weight.bits, limit.bits), match_weight.bits)
        out[i] = weight.value


def gather_flow_vectors(const float[:, :, :, :] flow not None, const uint8_t[:, :, ::1] mask,
                        int64_t[:, ::1] indices not None, float[:, ::1] vectors not None):
    """Write `grid.gather_flow_vectors` to the starts of the outputs, and return the count."""
    require_dense_flow(flow)
    cdef Py_ssize_t i, k, count = 0, cell_count = flow.shape[1] * flow.shape[2]
    cdef Py_ssize_t start
    cdef bint is_masked = mask is not None
    if is_masked:
        require_shape("mask", mask.shape, (flow.shape[0], flow.shape[1], flow.shape[2]))
    require_shape("indices", indices.shape, (2, flow.shape[0] * cell_count))
    require_shape("vectors", vectors.shape, (flow.shape[0] * cell_count, 3))
    with nogil:
        for i in range(flow.shape[0]):
            start = count
            append_matched_cells(&flow[i, 0, 0, 0], &mask[i, 0, 0] if is_masked else NULL,
                                 cell_count, &indices[1, 0], &count)
            for k in range(start, count):
                indices[0, k] = i
                memcpy(&vectors[k, 0], &flow[i, 0, 0, 0] + 3 * indices[1, k], 3 * sizeof(float))
    return count


cdef multiversion_void append_matched_cells(const float *flow, const uint8_t *mask,
                                            Py_ssize_t cell_count, int64_t *out,
                                            Py_ssize_t *out_length) noexcept nogil:
    cdef Py_ssize_t start = 0, stop, cell, count = out_length[0]
    if not has_nonzero(flow, 3 * cell_count * sizeof(float)):
        return
    while start < cell_count:
        stop = min(start + <Py_ssize_t>SCAN_LENGTH, cell_count)
        if (stop - start < SCAN_LENGTH
                or has_nonzero(flow + 3 * start, 3 * SCAN_LENGTH * sizeof(float))):
            for cell in range(start, stop):
                out[count] = cell
                count += (flow[3 * cell + 2] > 0) & (mask == NULL or mask[cell] != 0)
        start = stop
    out_length[0] = count
