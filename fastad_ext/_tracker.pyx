# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Multi-object tracking of blobs, and causal filters along the tracks.

Association is greedy, by the intersection over union (IoU) of buffered boxes, in two passes with
a narrow and a wide buffer. Blobs have no confidence to sort by, and their boxes are too erratic
for a Kalman filter's noise model, but they do have optical flow, which predicts a new track.
"""

cimport cython
from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

import numpy as np

include "_blob_columns.pxi"
include "_validation.pxi"

cdef enum:
    SLOT_COUNT = 256
    MAX_BLOBS = 256  # per frame
    MAX_STOPPED = 16  # points per frame for tracks that have stopped and have no blob

# The columns that a track point has after those of its blob. Velocities are per second.
cdef enum:
    AGE = COLUMN_COUNT
    STEP, VELOCITY_X, VELOCITY_Y, SHIFT_X, SHIFT_Y, POINT_COLUMN_COUNT

TRACK_SLOT_COUNT, MAX_STOPPED_POINTS = SLOT_COUNT, MAX_STOPPED

cdef float MIN_IOU = 0.15
# Seconds for which a track survives without a blob.
cdef float LOST_SECONDS = 1.5, OCCLUDED_SECONDS = 5, STOPPED_SECONDS = 10
cdef float VELOCITY_SECONDS = 0.4  # time constant

cdef struct Box:
    float left, top, right, bottom

cdef struct Track:
    int object_id  # -1 in a free slot
    int hit_count
    int blob_index  # in the current frame, or -1
    bint is_stopped
    double started_at, seen_at, reported_at, expires_at
    float center_x, center_y, area, velocity_x, velocity_y
    Box box, predicted
    Box extent  # of both


cdef class Tracker:
    """See `objects.BlobTracker`."""

    cdef Track tracks[SLOT_COUNT]
    cdef int slot_stop  # no later slot is in use
    cdef int next_object_id

    def __cinit__(self):
        self.reset()

    def __reduce__(self):
        tracks = (<char *>self.tracks)[:self.slot_stop * sizeof(Track)]
        return type(self), (), (tracks, self.next_object_id)

    def __setstate__(self, state):
        cdef bytes tracks = state[0]
        cdef Py_ssize_t slot_count = len(tracks) // sizeof(Track)
        require_range("the number of tracks", slot_count, 0, SLOT_COUNT)
        self.reset()
        memcpy(self.tracks, <char *>tracks, slot_count * sizeof(Track))
        self.slot_stop, self.next_object_id = slot_count, state[1]

    def reset(self):
        """End all tracks."""
        for slot in range(SLOT_COUNT):
            self.tracks[slot].object_id = -1
        self.slot_stop = 0

    def update(self, const double[::1] times not None, const float[:, ::1] blobs not None,
               float frame_interval, float[:, ::1] points not None, int32_t[:, ::1] keys not None):
        """Write the track points and their (object ID, slot), and return their count."""
        cdef Py_ssize_t frame, i, start = 0, stop, total = blobs.shape[0], count = 0, added
        cdef Py_ssize_t capacity = total + times.shape[0] * MAX_STOPPED + 1
        require_shape("blobs", blobs.shape, (total, COLUMN_COUNT))
        require_shape("points", points.shape, (capacity, POINT_COLUMN_COUNT))
        require_shape("keys", keys.shape, (capacity, 2))
        if not frame_interval > 0:
            raise ValueError(f"frame_interval must be positive, got {frame_interval}")
        with nogil:
            for frame in range(times.shape[0]):
                stop = start
                while stop < total and blobs[stop, FRAME] <= frame:
                    stop += 1
                added = self.update_frame(
                    times[frame], &blobs[start, 0], <int>min(stop - start, MAX_BLOBS),
                    frame_interval, &points[count, 0], &keys[count, 0])
                for i in range(count, count + added):
                    points[i, FRAME] = frame
                start, count = stop, count + added
        return count

    cdef int update_frame(self, double time, const float *blobs, int blob_count,
                          float frame_interval, float *points, int32_t *keys) noexcept nogil:
        cdef int slots[MAX_BLOBS]
        cdef int point_indexes[MAX_BLOBS]
        cdef int i, slot, count = 0
        cdef Track *track
        cdef const float *blob
        self.predict(time)
        for i in range(blob_count):
            slots[i] = -1
        self.associate(time, blobs, blob_count, frame_interval, 0.1, slots)
        for i in range(blob_count):
            if slots[i] >= 0:
                memcpy(points + count * POINT_COLUMN_COUNT, blobs + i * COLUMN_COUNT,
                       COLUMN_COUNT * sizeof(float))
                keys[2 * count + 1] = slots[i]
                count += 1
        for i in range(blob_count):
            point_indexes[i] = slots[i]
            if slots[i] < 0 and self.merge_fragment(blobs + i * COLUMN_COUNT, points, keys, count):
                point_indexes[i] = slots[i] = SLOT_COUNT
        self.associate(time, blobs, blob_count, frame_interval, 0.4 + min(frame_interval, 1), slots)
        for i in range(blob_count):
            if point_indexes[i] >= 0:
                continue
            slot = slots[i] if slots[i] >= 0 else self.start_track(time)
            if slot >= 0:
                memcpy(points + count * POINT_COLUMN_COUNT, blobs + i * COLUMN_COUNT,
                       COLUMN_COUNT * sizeof(float))
                keys[2 * count + 1] = slot
                count += 1
        for i in range(count):
            track = &self.tracks[keys[2 * i + 1]]
            keys[2 * i] = track.object_id
            correct_track(track, time, frame_interval, points + i * POINT_COLUMN_COUNT)
        return self.continue_unmatched(time, points, keys, count)

    cdef int continue_unmatched(self, double time, float *points, int32_t *keys,
                                int seen_count) noexcept nogil:
        """Extend the life of occluded tracks, and append points for the stopped ones."""
        cdef Track *track
        cdef float *point
        cdef int slot, i, count = seen_count
        cdef bint is_covered
        cdef Box box
        for slot in range(self.slot_stop):
            track = &self.tracks[slot]
            if track.object_id < 0 or track.seen_at == time or track.hit_count < 5:
                continue
            is_covered = False
            for i in range(seen_count):
                box = get_box(points + i * POINT_COLUMN_COUNT)
                if not are_disjoint(track.predicted, box):
                    is_covered |= compute_coverage(track.predicted, box) > 0.5
            if is_covered:
                track.expires_at = max(track.expires_at,
                                       min(time + LOST_SECONDS, track.seen_at + OCCLUDED_SECONDS))
            elif track.is_stopped and count < seen_count + MAX_STOPPED:
                point = points + count * POINT_COLUMN_COUNT
                memset(point, 0, POINT_COLUMN_COUNT * sizeof(float))
                point[LEFT], point[TOP] = track.box.left, track.box.top
                point[RIGHT], point[BOTTOM] = track.box.right, track.box.bottom
                point[CENTER_X], point[CENTER_Y] = track.center_x, track.center_y
                stamp_point(track, time, point)
                keys[2 * count], keys[2 * count + 1] = track.object_id, slot
                count += 1
        return count

    cdef void predict(self, double time) noexcept nogil:
        cdef Track *track
        cdef int slot, stop = 0
        cdef float elapsed
        for slot in range(self.slot_stop):
            track = &self.tracks[slot]
            if track.object_id < 0 or not track.seen_at < time <= track.expires_at:
                track.object_id = -1
                continue
            elapsed = 0 if track.is_stopped else <float>(time - track.seen_at)
            track.predicted = shift_box(track.box, track.velocity_x * elapsed,
                                        track.velocity_y * elapsed)
            track.extent = join_boxes(track.box, track.predicted)
            track.blob_index, stop = -1, slot + 1
        self.slot_stop = stop

    cdef void associate(self, double time, const float *blobs, int blob_count, float frame_interval,
                        float buffer_scale, int *slots) noexcept nogil:
        """Match free tracks with free blobs, each blob proposing to its best remaining track."""
        cdef float best_scores[MAX_BLOBS]
        cdef int best_slots[MAX_BLOBS]
        cdef int i, slot, winner
        cdef float score
        cdef Box reach
        for i in range(blob_count):
            best_slots[i] = -2  # not yet computed
        while True:
            winner = -1
            for i in range(blob_count):
                if slots[i] >= 0 or best_slots[i] == -1:
                    continue
                if best_slots[i] < 0 or self.tracks[best_slots[i]].blob_index >= 0:
                    best_slots[i], best_scores[i] = -1, 0
                    reach = get_reach(blobs + i * COLUMN_COUNT, buffer_scale)
                    for slot in range(self.slot_stop):
                        if ((self.tracks[slot].object_id >= 0) & (self.tracks[slot].blob_index < 0)
                                & ~are_disjoint(reach, self.tracks[slot].extent)):
                            score = score_match(&self.tracks[slot], blobs + i * COLUMN_COUNT, time,
                                                frame_interval, buffer_scale)
                            if score > best_scores[i]:
                                best_slots[i], best_scores[i] = slot, score
                if best_slots[i] >= 0 and (winner < 0 or best_scores[i] > best_scores[winner]):
                    winner = i
            if winner < 0:
                return
            slots[winner] = best_slots[winner]
            self.tracks[slots[winner]].blob_index = winner

    cdef bint merge_fragment(self, const float *blob, float *points, const int32_t *keys,
                             int count) noexcept nogil:
        """Add `blob` to a point that it adjoins, if it lies in that track's predicted box."""
        cdef Box box = get_box(blob), other
        cdef float height
        cdef int i
        for i in range(count):
            other = self.tracks[keys[2 * i + 1]].predicted
            height = other.bottom - other.top
            if compute_coverage(box, grow_box(other, 1 + height / 10)) < 0.7:
                continue
            other = get_box(points + i * POINT_COLUMN_COUNT)
            if (max(box.left - other.right, other.left - box.right) < 2 + height / 20
                    and max(box.top - other.bottom, other.top - box.bottom) < height / 3):
                merge_blob(blob, points + i * POINT_COLUMN_COUNT)
                return True
        return False

    cdef int start_track(self, double time) noexcept nogil:
        """Return the slot of a new track, or -1 if all are in use."""
        cdef int slot
        for slot in range(SLOT_COUNT):
            if self.tracks[slot].object_id < 0:
                self.tracks[slot].object_id, self.tracks[slot].hit_count = self.next_object_id, 0
                self.tracks[slot].started_at = self.tracks[slot].seen_at = time
                self.tracks[slot].reported_at = time
                self.next_object_id = (self.next_object_id + 1) & 0x3FFFFFFF
                self.slot_stop = max(self.slot_stop, slot + 1)
                return slot
        return -1


cdef inline Box get_reach(const float *blob, float buffer_scale) noexcept nogil:
    """Return a box that the `extent` of a track must overlap for a positive `score_match`."""
    cdef Box box = get_box(blob)
    cdef float margin = 2 + buffer_scale * sqrtf(get_area(box))
    return grow_box(box, 2 * (margin + max(fabsf(blob[FLOW_X]), fabsf(blob[FLOW_Y]))))


cdef inline float score_match(const Track *track, const float *blob, double time,
                              float frame_interval, float buffer_scale) noexcept nogil:
    """Return the buffered IoU, weighted toward established and recently seen tracks, or 0."""
    cdef Box box = get_box(blob)
    cdef float elapsed = <float>(time - track.seen_at), missed = elapsed - frame_interval
    cdef float margin = 1.5 + buffer_scale * sqrtf(min(get_area(box), get_area(track.box)))
    box = grow_box(box, margin)
    cdef float iou = compute_iou(box, grow_box(track.predicted, margin))
    if missed < frame_interval:
        iou = max(iou, compute_iou(box, grow_box(shift_box(
            track.box, blob[FLOW_X] * elapsed / frame_interval,
            blob[FLOW_Y] * elapsed / frame_interval), margin)))
    if iou < MIN_IOU * (1 + min(missed, 1)):
        return 0
    return iou * (1 + min(track.hit_count, 10) / <float>10) / (1 + min(missed, 1) / 2)


cdef void correct_track(Track *track, double time, float frame_interval,
                        float *point) noexcept nogil:
    """Update `track` with the blob in `point`, and fill the point's other columns."""
    cdef float step = <float>(time - track.seen_at), weight = point[FLOW_WEIGHT]
    cdef float sum_x = weight * point[FLOW_X] / frame_interval, shift_weight, gain = 1
    cdef float sum_y = weight * point[FLOW_Y] / frame_interval, lifetime
    if not track.hit_count:
        track.velocity_x = track.velocity_y = point[SHIFT_X] = point[SHIFT_Y] = 0
    else:
        point[SHIFT_X] = point[CENTER_X] - track.center_x
        point[SHIFT_Y] = point[CENTER_Y] - track.center_y
        # The centroid also jumps when blobs merge or split, which changes their area.
        shift_weight = min(point[AREA], track.area) / max(point[AREA], track.area, 1)
        shift_weight = shift_weight * shift_weight * shift_weight / (1 + weight)
        sum_x += shift_weight * point[SHIFT_X] / step
        sum_y += shift_weight * point[SHIFT_Y] / step
        weight += shift_weight
        gain = max(step / (step + VELOCITY_SECONDS), <float>1 / track.hit_count)
    gain /= weight + <float>0.1
    track.velocity_x += gain * (sum_x - weight * track.velocity_x)
    track.velocity_y += gain * (sum_y - weight * track.velocity_y)
    track.box, track.area, track.seen_at = get_box(point), point[AREA], time
    track.center_x, track.center_y = point[CENTER_X], point[CENTER_Y]
    track.hit_count = min(track.hit_count + 1, 1000)
    track.is_stopped = time - track.started_at > 1 and (
        fabsf(track.velocity_x) + fabsf(track.velocity_y) < 2 + (point[BOTTOM] - point[TOP]) / 8)
    lifetime = STOPPED_SECONDS if track.is_stopped else LOST_SECONDS * (track.hit_count > 2)
    track.expires_at = time + max(lifetime, <float>2.5 * frame_interval)
    point[VELOCITY_X], point[VELOCITY_Y] = track.velocity_x, track.velocity_y
    stamp_point(track, time, point)


cdef inline void stamp_point(Track *track, double time, float *point) noexcept nogil:
    point[AGE], point[STEP] = <float>(time - track.started_at), <float>(time - track.reported_at)
    track.reported_at = time


cdef void merge_blob(const float *blob, float *total) noexcept nogil:
    cdef int column
    cdef float fraction = blob[AREA] / max(blob[AREA] + total[AREA], 1)
    total[LEFT], total[TOP] = min(total[LEFT], blob[LEFT]), min(total[TOP], blob[TOP])
    total[RIGHT], total[BOTTOM] = max(total[RIGHT], blob[RIGHT]), max(total[BOTTOM], blob[BOTTOM])
    total[AREA] += blob[AREA]
    for column in range(CENTER_X, FLOW_WEIGHT):
        total[column] += fraction * (blob[column] - total[column])
    total[FLOW_WEIGHT] += blob[FLOW_WEIGHT]
    fraction = blob[FLOW_WEIGHT] / max(total[FLOW_WEIGHT], <float>1e-6)
    for column in range(FLOW_X, COLUMN_COUNT):
        total[column] += fraction * (blob[column] - total[column])


cdef inline Box get_box(const float *blob) noexcept nogil:
    return Box(blob[LEFT], blob[TOP], blob[RIGHT], blob[BOTTOM])


cdef inline Box shift_box(Box box, float dx, float dy) noexcept nogil:
    return Box(box.left + dx, box.top + dy, box.right + dx, box.bottom + dy)


cdef inline Box grow_box(Box box, float margin) noexcept nogil:
    return Box(box.left - margin, box.top - margin, box.right + margin, box.bottom + margin)


cdef inline Box join_boxes(Box a, Box b) noexcept nogil:
    return Box(min(a.left, b.left), min(a.top, b.top), max(a.right, b.right),
               max(a.bottom, b.bottom))


cdef inline int are_disjoint(Box a, Box b) noexcept nogil:
    return (a.left > b.right) | (b.left > a.right) | (a.top > b.bottom) | (b.top > a.bottom)


cdef inline float get_area(Box box) noexcept nogil:
    return max(box.right - box.left, <float>0) * max(box.bottom - box.top, <float>0)


cdef inline float compute_intersection(Box a, Box b) noexcept nogil:
    return get_area(Box(max(a.left, b.left), max(a.top, b.top), min(a.right, b.right),
                        min(a.bottom, b.bottom)))


cdef inline float compute_coverage(Box box, Box cover) noexcept nogil:
    return compute_intersection(box, cover) / max(get_area(box), 1)


cdef inline float compute_iou(Box a, Box b) noexcept nogil:
    cdef float intersection = compute_intersection(a, b)
    return intersection / max(get_area(a) + get_area(b) - intersection, 1)


@cython.final
cdef class FilterState:
    """The last outputs of one filter for each slot, of which a weighted average has two."""

    cdef float values[SLOT_COUNT]
    cdef float weights[SLOT_COUNT]


cdef class TrackFilters:
    """See _tracker.pyi. All arithmetic is in single precision, except the decay of `hold`."""

    cdef const int32_t[::1] slots
    cdef const float[::1] steps, durations
    cdef Py_ssize_t count
    cdef dict states

    def __init__(self, const int32_t[::1] slots not None, const float[::1] steps not None,
                 const float[::1] durations not None, dict states not None):
        cdef Py_ssize_t i
        require_shape("steps", steps.shape, (slots.shape[0],))
        require_shape("durations", durations.shape, (slots.shape[0],))
        for i in range(slots.shape[0]):
            require_range("slots", slots[i], 0, SLOT_COUNT - 1)
        self.slots, self.steps, self.durations, self.states = slots, steps, durations, states
        self.count = slots.shape[0]

    def __len__(self):
        return self.count

    cdef FilterState get_state(self, str name):
        state = self.states.get(name)
        if state is None:
            state = self.states[name] = FilterState()
        return <FilterState?>state

    cdef object copy_column(self, str name, values):
        column = np.array(values, np.float32)
        if column.shape != (self.count,):
            raise ValueError(f"{name} must have shape {(self.count,)}, got {column.shape}")
        return column

    def integrate(self, str name, values, decays=None):
        cdef FilterState state = self.get_state(name)
        result = self.copy_column("values", values)
        cdef float[::1] out = result
        cdef const float[::1] factors
        cdef bint has_decays = decays is not None
        cdef Py_ssize_t i
        if has_decays:
            factors = self.copy_column("decays", decays)
        for i in range(self.count):
            out[i] = self.accumulate(state.values, i, out[i], factors[i] if has_decays else 1)
        return result

    def smooth(self, str name, values, float seconds):
        cdef FilterState state = self.get_state(name)
        result = self.copy_column("values", values)
        cdef float[::1] out = result
        cdef Py_ssize_t i
        cdef float gain
        for i in range(self.count):
            gain = self.durations[i] / (self.durations[i] + seconds)
            out[i] = self.accumulate(state.values, i, gain * out[i], <float>1 - gain)
        return result

    def average(self, str name, values, float seconds, weights=None, float prior_weight=1e-6):
        cdef FilterState state = self.get_state(name)
        result = self.copy_column("values", values)
        cdef float[::1] out = result
        cdef const float[::1] factors
        cdef bint has_weights = weights is not None
        cdef Py_ssize_t i
        cdef float gain, decay, weight = 1
        if has_weights:
            factors = self.copy_column("weights", weights)
        for i in range(self.count):
            gain = self.durations[i] / (self.durations[i] + seconds)
            decay = <float>1 - gain
            if has_weights:
                weight = factors[i]
            out[i] = self.accumulate(state.values, i, gain * (out[i] * weight), decay) / (
                self.accumulate(state.weights, i, gain * weight, decay) + prior_weight)
        return result

    def hold(self, str name, values, double seconds):
        cdef FilterState state = self.get_state(name)
        result = self.copy_column("values", values)
        cdef float[::1] out = result
        cdef Py_ssize_t i
        cdef float decay
        for i in range(self.count):
            decay = <float>(seconds / (self.steps[i] + <float>seconds))
            out[i] = max(self.get_previous(state.values, i, decay), out[i])
            state.values[self.slots[i]] = out[i]
        return result

    @cython.final
    @cython.initializedcheck(False)
    cdef inline float get_previous(self, const float *state, Py_ssize_t i, float decay) noexcept:
        # 0 * NaN would be NaN.
        return decay * state[self.slots[i]] if self.steps[i] > 0 and decay else <float>0

    @cython.final
    @cython.initializedcheck(False)
    cdef inline float accumulate(self, float *state, Py_ssize_t i, float value,
                                 float decay) noexcept:
        value += self.get_previous(state, i, decay)
        state[self.slots[i]] = value
        return value
