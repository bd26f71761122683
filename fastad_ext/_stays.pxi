# Records of recent tracks, and stays: intervals for which an object remains within a small area.
#
# Track IDs switch whenever a passer-by merges with an object that stands, and end when it stops
# moving. So after its first seconds, a stay follows whichever box continues its last one. Lengths
# are in cells, and times in seconds. _stationary.pyi documents the public attributes and methods.

cimport cython
from libc.math cimport INFINITY, exp, fabs, hypot, hypotf, log, rint

ctypedef (double, double, double, double) Box  # x, y, width and height

cdef int MAX_TRACK_COUNT = 256
cdef double HEIGHT_DECAY_SECONDS = 8
cdef double MIN_TRAVEL_CELLS = 3
cdef double REACH_IN_HEIGHTS = 0.5
cdef double MAX_SPLIT_SECONDS = 3  # for which a stopped object is still tracked

cdef double MIN_STAY_SECONDS = 5  # a passer-by crosses the area in less
cdef double MAX_RADIUS_FRACTION = 0.3  # of the image's height; the radius is the object's height
cdef double MAX_MERGE_DISTANCE = 0.5  # in radii
cdef double MAX_HEIGHT_RATIO = 1.6, MAX_WIDTH_RATIO = 2.5  # between the boxes of one object
cdef double MAX_MERGE_GAP_SECONDS = 2, MAX_LOST_SECONDS = 4, MAX_HIDDEN_SECONDS = 8
cdef double HIDDEN_SPEED = 0.25  # in heights per second
cdef double MAX_UNSEEN_SECONDS = 2.5
cdef double MAX_STEADY_CHANGE = 0.15  # of the height
cdef double MIN_STEADY_FRACTION = 0.5  # of the duration
cdef int MIN_TRAVELED_COUNT = 12  # boxes; they must also be a quarter of all


cpdef double compute_overlap(Box box, Box other, double margin=0) noexcept:
    cdef double x = box[0] - margin, width = box[2] + 2 * margin
    cdef double y = box[1] - margin, height = box[3] + 2 * margin
    cdef double common_width = min(x + width, other[0] + other[2]) - max(x, other[0])
    cdef double common_height = min(y + height, other[1] + other[3]) - max(y, other[1])
    return max(0.0, common_width) * max(0.0, common_height) / (width * height)


@cython.final
cdef class TrackRecord:
    cdef readonly int track_id
    cdef readonly double first_time, time, height
    cdef readonly Box first_box, box
    cdef readonly bint has_traveled


@cython.final
cdef class TrackRegistry:
    cdef dict records  # by track ID, least recently seen first

    def __init__(self):
        self.records = {}

    def update(self, double time, const double[:, ::1] tracks not None,
               Cell[:, ::1] cells not None):
        require_shape("tracks", tracks.shape, (tracks.shape[0], 6))
        cdef list records = []
        cdef TrackRecord record
        cdef Py_ssize_t i
        for i in range(tracks.shape[0]):
            record = self.update_record(
                time, int(tracks[i, 0]), (tracks[i, 2], tracks[i, 3], tracks[i, 4], tracks[i, 5]))
            records.append(record)
            if tracks[i, 1]:
                record_visit(record, cells)
        return records

    cdef TrackRecord update_record(self, double time, object track_id, Box box):
        cdef TrackRecord record = self.records.pop(track_id, None)
        if record is None:
            record = TrackRecord.__new__(TrackRecord)
            record.track_id, record.first_time, record.first_box = track_id, time, box
            record.time, record.height = time, box[3]
        self.records[track_id] = record
        if len(self.records) > MAX_TRACK_COUNT:
            del self.records[next(iter(self.records))]
        cdef double decay = exp((record.time - time) / HEIGHT_DECAY_SECONDS)
        record.time, record.box, record.height = time, box, max(box[3], record.height * decay)
        record.has_traveled = record.has_traveled or is_displaced(box, record.first_box)
        return record

    def get_last_time(self, track_id):
        cdef TrackRecord record = self.records.get(track_id)
        return -INFINITY if record is None else record.time

    def is_on(self, track_id, Box box):
        cdef TrackRecord record = self.records.get(track_id)
        return (record is not None and compute_overlap(record.box, box) > 0.5
                and compute_overlap(box, record.box) > 0.5)

    def is_within_reach(self, track_id, Box box, double min_time):
        cdef TrackRecord successor, record = self.records.get(track_id)
        if record is None or record.time < min_time:
            return False
        cdef double reach = REACH_IN_HEIGHTS * record.height
        # It may have left under a new ID, after a long stop or because the object kept its ID.
        for successor in self.find_started_at(record.box, record.time - MAX_SPLIT_SECONDS, reach):
            if not compute_overlap(box, successor.box, reach):
                return False
        return compute_overlap(box, record.box, reach) > 0

    cpdef list find_started_at(self, Box box, double min_time, double margin=1):
        cdef TrackRecord record
        return [record for record in self.records.values()
                if record.first_time >= min_time and record.has_traveled
                and compute_overlap(box, record.first_box, margin) > 0]


cdef bint is_displaced(Box box, Box origin) noexcept:
    """Return whether opposite sides have both moved, so that `box` has not merely grown."""
    cdef double min_shift = max(MIN_TRAVEL_CELLS, 0.75 * min(origin[2], origin[3]))
    cdef double left = box[0] - origin[0], right = left + box[2] - origin[2]
    cdef double top = box[1] - origin[1], bottom = top + box[3] - origin[3]
    return (max(min(left, right), min(top, bottom)) >= min_shift
            or min(max(left, right), max(top, bottom)) <= -min_shift)


cdef void record_visit(TrackRecord record, Cell[:, ::1] cells) noexcept:
    """Note that a track is within one cell, so that it owns what appears there."""
    cdef Box box = record.box
    cdef Py_ssize_t row, col, rows = cells.shape[0], cols = cells.shape[1]
    cdef Py_ssize_t left = round_index(box[0], -1, cols)
    cdef Py_ssize_t right = round_index(box[0] + box[2], 1, cols)
    cdef Cell *cell
    for row in range(round_index(box[1], -1, rows), round_index(box[1] + box[3], 1, rows)):
        for col in range(left, right):
            cell = &cells[row, col]
            cell.visit_time, cell.visitor_id = record.time, record.track_id
            cell.visitor_height = <float>record.height


cdef inline Py_ssize_t round_index(double position, int offset, Py_ssize_t size) noexcept:
    position = rint(position) + offset
    return <Py_ssize_t>min(position, <double>size) if position > 0 else 0


@cython.final
cdef class Stay:
    cdef readonly double start_time, time
    cdef readonly Box mean_box
    cdef readonly bint is_doubtful
    cdef public int object_id
    cdef Box box  # the last one
    cdef double contact_time  # when it was last seen, possibly merged with others
    cdef double static_time  # when it was last seen as a static region, which needs no track
    cdef double steady_seconds  # for which it was static, or tracked with a steady height
    cdef bint is_confirmed  # it has traveled or has a static outline, unlike foliage
    cdef bint has_exited  # the box that it followed has left the area
    cdef int track_id  # its last track, or -1
    cdef long long box_count  # in `mean_box`
    cdef long long traveled_count  # of them, that are of tracks that have traveled

    @property
    def seconds(self):
        return self.time - self.start_time

    @property
    def is_object(self):
        return self.is_confirmed and (
            self.steady_seconds >= MIN_STEADY_FRACTION * (self.time - self.start_time))

    @property
    def object_box(self):
        cdef Box box = self.box, mean_box = self.mean_box
        cdef bint is_merged = (box[2] * box[3] > MAX_HEIGHT_RATIO * mean_box[2] * mean_box[3]
                               or box[3] > (1 + MAX_STEADY_CHANGE) * mean_box[3])
        return mean_box if is_merged else box

    def is_visible(self, double time):
        return not self.has_exited and time - self.contact_time <= MAX_UNSEEN_SECONDS

    cdef bint has_size_of(self, Box box) noexcept:
        """Return whether `box` can be the object on its own."""
        cdef double width = self.mean_box[2], height = self.mean_box[3]
        return (height <= MAX_HEIGHT_RATIO * box[3] <= MAX_HEIGHT_RATIO * MAX_HEIGHT_RATIO * height
                and width <= MAX_WIDTH_RATIO * box[2] <= MAX_WIDTH_RATIO * MAX_WIDTH_RATIO * width)

    cdef void add_box(self, double time, Box box, long long count) noexcept:
        """Record that the object is at `box`, which is the mean of `count` boxes."""
        self.time = self.contact_time = time
        self.box, self.box_count, self.has_exited = box, self.box_count + count, False
        cdef double gain = <double>count / self.box_count
        cdef Box mean = self.mean_box
        self.mean_box = (mean[0] + gain * (box[0] - mean[0]), mean[1] + gain * (box[1] - mean[1]),
                         mean[2] + gain * (box[2] - mean[2]), mean[3] + gain * (box[3] - mean[3]))

    cdef void add_track(self, TrackRecord track, double max_step_seconds) noexcept:
        """Record that the object is `track`. It was lost if the step exceeds `max_step_seconds`."""
        cdef double step = track.time - self.time, height_change = fabs(track.box[3] - self.box[3])
        if step <= max_step_seconds and height_change <= max(0.5, MAX_STEADY_CHANGE * self.box[3]):
            self.steady_seconds += step
        self.add_box(track.time, track.box, 1)
        self.track_id = track.track_id
        self.traveled_count += track.has_traveled
        self.is_confirmed |= (self.traveled_count >= MIN_TRAVELED_COUNT
                              and 4 * self.traveled_count >= self.box_count)

    cdef void merge(self, Stay other) noexcept:
        """Add `other`, which is a stay of the same object."""
        cdef double added_seconds = min(other.steady_seconds, max(0.0, other.time - self.time))
        self.steady_seconds = max(self.steady_seconds + added_seconds, other.steady_seconds)
        if other.time >= self.time:
            self.add_box(other.time, other.mean_box, other.box_count)
            self.box, self.has_exited = other.box, other.has_exited
        self.start_time = min(self.start_time, other.start_time)
        self.static_time = max(self.static_time, other.static_time)
        self.is_confirmed |= other.is_confirmed
        if self.object_id < 0:
            self.object_id = other.object_id


cdef Stay create_stay(double start_time, double time, Box box, int object_id):
    cdef Stay stay = Stay.__new__(Stay)
    stay.start_time, stay.time, stay.contact_time = start_time, time, time
    stay.box = stay.mean_box = box
    stay.object_id, stay.track_id, stay.box_count, stay.static_time = object_id, -1, 1, -INFINITY
    return stay


@cython.final
cdef class StayTracker:
    cdef readonly list stays
    cdef dict candidates  # shorter stays, by track
    cdef double max_radius, max_step_seconds

    def __init__(self, int row_count, double max_step_seconds):
        self.stays, self.candidates = [], {}
        self.max_radius, self.max_step_seconds = MAX_RADIUS_FRACTION * row_count, max_step_seconds

    @property
    def earliest_start(self):
        return min([stay.start_time for stay in self.candidates.values()], default=INFINITY)

    def add_tracks(self, double time, list tracks not None):
        cdef TrackRecord track
        cdef Stay stay
        if None in tracks:
            raise TypeError("tracks must not contain None")
        cdef set followed_ids = {self.follow(stay, time, tracks) for stay in self.stays}
        for track in tracks:
            track_id = track.track_id
            stay = self.candidates.get(track_id)
            if stay is None or self.get_distance(stay, track.box) > 1:
                if track_id not in followed_ids:
                    self.candidates[track_id] = create_stay(time, time, track.box, track.track_id)
                continue
            stay.add_track(track, self.max_step_seconds)
            if stay.time - stay.start_time >= MIN_STAY_SECONDS:
                self.insert(self.candidates.pop(track_id))

    def add_static_object(self, double start_time, double time, Box box, int object_id, *,
                          bint is_certain):
        cdef Stay stay = create_stay(start_time, time, box, object_id)
        stay.is_confirmed, stay.is_doubtful = is_certain, not is_certain
        stay.steady_seconds, stay.static_time = time - start_time, time
        self.insert(stay)

    def pop_finished(self, double time):
        cdef Stay stay
        cdef list stays = self.stays, finished = []
        self.candidates = {track_id: stay for track_id, stay in self.candidates.items()
                           if time - stay.time <= MAX_UNSEEN_SECONDS}
        self.stays = []
        for stay in stays:
            if time - stay.time > MAX_HIDDEN_SECONDS + MAX_MERGE_GAP_SECONDS:
                finished.append(stay)
            else:
                self.insert(stay)
        return finished

    cdef int insert(self, Stay stay) except -1:
        """Add `stay`, or merge it into an earlier one of the same object."""
        cdef Stay other
        cdef double max_gap_seconds
        for other in self.stays:
            # After an exit, only an object that was already there continues it.
            max_gap_seconds = -0.2 if other.has_exited else MAX_MERGE_GAP_SECONDS
            if (stay.is_doubtful == other.is_doubtful
                    and stay.start_time <= other.contact_time + max_gap_seconds
                    and self.get_distance(other, stay.mean_box) <= MAX_MERGE_DISTANCE
                    and other.has_size_of(stay.mean_box)):
                other.merge(stay)
                return 0
        self.stays.append(stay)
        return 0

    cdef int follow(self, Stay stay, double time, list tracks) except -2:
        """Continue `stay` with one of `tracks`, and return that one's ID, or else -1."""
        if (stay.has_exited or stay.is_doubtful or time - stay.static_time <= MAX_UNSEEN_SECONDS
                or time - stay.time > MAX_HIDDEN_SECONDS
                or time - stay.contact_time > MAX_LOST_SECONDS):
            return -1
        cdef double margin = 1 + HIDDEN_SPEED * stay.mean_box[3] * (stay.contact_time - stay.time)
        cdef double distance, min_distance = INFINITY
        cdef TrackRecord track, nearest = None
        cdef bint is_touched = False, are_all_similar = True
        for track in tracks:
            if track.track_id != stay.track_id and not compute_overlap(stay.box, track.box, margin):
                continue
            is_touched |= compute_overlap(stay.box, track.box, margin - 1) > 0.3
            if not stay.has_size_of(track.box):
                are_all_similar = False
                continue
            distance = self.get_distance(stay, track.box)
            if distance < min_distance:
                nearest, min_distance = track, distance
        if min_distance <= 1:
            stay.add_track(nearest, self.max_step_seconds)
            return nearest.track_id
        if nearest is not None:
            stay.has_exited = stay.contact_time == stay.time and are_all_similar
        if is_touched:
            stay.contact_time = time
        return -1

    cdef double get_distance(self, Stay stay, Box box) noexcept:
        """Return the distance of `box` from the center of the area of `stay`, in radii."""
        cdef Box mean = stay.mean_box
        return hypot(box[0] - mean[0] + (box[2] - mean[2]) / 2,
                     box[1] - mean[1] + (box[3] - mean[3]) / 2) / min(self.max_radius, mean[3])


def find_similar_examples(const float[:, :] examples not None, int kind, Box box,
                          (double, double) max_size_ratios):
    require_range("examples.shape[1]", examples.shape[1], 6, 1 << 30)
    cdef Py_ssize_t i
    return [
        i for i in range(examples.shape[0])
        if examples[i, 0] == kind
        and hypotf(examples[i, 1] - <float>box[0] - <float>(box[2] / 2),
                   examples[i, 2] - <float>box[1] - <float>(box[3] / 2)) <= examples[i, 5]
        and fabs(log(examples[i, 3] / box[2])) <= log(max_size_ratios[0])
        and fabs(log(examples[i, 4] / box[3])) <= log(max_size_ratios[1])
    ]
