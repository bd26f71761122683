# Regions of the stable image, and their measurement against the long-term background.
# _stationary.pyi documents the attributes and methods.

cimport cython
from libc.math cimport INFINITY, fabsf, sqrt

import numpy as np

cdef float MIN_CORE_CONTRAST_RATIO = 0.4  # relative to the region's upper quartile


@cython.final
cdef class Region:
    cdef readonly object indexes, mask
    cdef readonly tuple box, image_shape
    cdef readonly Py_ssize_t area
    cdef Py_ssize_t rows, cols, left, top, width, height, pair_count
    cdef const Py_ssize_t[::1] cell_indexes
    cdef uint8_t[:, ::1] is_member  # `mask`
    # The outline has three flat indexes for the first and the last cell of each row and column:
    # that cell, its inner neighbor, and the second cell outside, since the first may be partly
    # covered.
    cdef Py_ssize_t[:, ::1] outline

    def __cinit__(self, cell_indexes, tuple image_shape not None):
        cdef Py_ssize_t i, row, col, right = 0, bottom = 0
        self.image_shape = self.rows, self.cols = image_shape
        require_range("image_shape[0]", self.rows, 1, 4096)
        require_range("image_shape[1]", self.cols, 1, 4096)
        cell_indexes = np.array(cell_indexes, np.intp)
        self.cell_indexes, self.area = cell_indexes, len(cell_indexes)
        require_range("the length of cell_indexes", self.area, 1, self.rows * self.cols)
        self.left, self.top = self.cols, self.rows
        for i in range(self.area):
            require_range("cell_indexes", self.cell_indexes[i], 0, self.rows * self.cols - 1)
            row, col = self.cell_indexes[i] // self.cols, self.cell_indexes[i] % self.cols
            self.left, right = min(self.left, col), max(right, col + 1)
            self.top, bottom = min(self.top, row), max(bottom, row + 1)
        self.width, self.height = right - self.left, bottom - self.top
        self.box = self.left, self.top, self.width, self.height
        self.indexes = np.divmod(cell_indexes, self.cols)
        self.is_member = mask = np.zeros((self.height, self.width), np.uint8)
        self.mask = mask.view(bool)
        for i in range(self.area):
            row, col = self.cell_indexes[i] // self.cols, self.cell_indexes[i] % self.cols
            self.is_member[row - self.top, col - self.left] = True
        self.outline = np.empty((2 * (self.width + self.height), 3), np.intp)
        for col in range(self.width):
            self.add_outline_pair(0, col, 1, 0)
            self.add_outline_pair(self.height - 1, col, -1, 0)
        for row in range(self.height):
            self.add_outline_pair(row, 0, 0, 1)
            self.add_outline_pair(row, self.width - 1, 0, -1)

    def __reduce__(self):
        return type(self), (np.asarray(self.cell_indexes), self.image_shape)

    cdef void add_outline_pair(self, Py_ssize_t row, Py_ssize_t col, int dy, int dx) noexcept:
        """Add the first member from (`row`, `col`) of the box in the direction (`dy`, `dx`)."""
        while not self.is_member[row, col]:
            row, col = row + dy, col + dx
            if not (0 <= row < self.height and 0 <= col < self.width):
                return
        row, col = row + self.top, col + self.left
        if self.is_in_image(row + dy, col + dx) and self.is_in_image(row - 2 * dy, col - 2 * dx):
            self.outline[self.pair_count, 0] = row * self.cols + col
            self.outline[self.pair_count, 1] = (row + dy) * self.cols + col + dx
            self.outline[self.pair_count, 2] = (row - 2 * dy) * self.cols + col - 2 * dx
            self.pair_count += 1

    cdef bint is_in_image(self, Py_ssize_t row, Py_ssize_t col) noexcept:
        return 0 <= row < self.rows and 0 <= col < self.cols

    cdef const uint8_t *get_levels(self, const uint8_t[:, ::1] levels) except NULL:
        require_shape("levels", levels.shape, self.image_shape)
        return &levels[0, 0]

    cdef const Cell *get_cells(self, const Cell[:, ::1] cells) except NULL:
        require_shape("cells", cells.shape, self.image_shape)
        return &cells[0, 0]

    @property
    def touches_border(self):
        return min(self.left, self.top, self.cols - self.left - self.width,
                   self.rows - self.top - self.height) <= 0

    def get_slices(self, Py_ssize_t margin=0):
        return (slice(max(0, self.top - margin), max(0, self.top + self.height + margin)),
                slice(max(0, self.left - margin), max(0, self.left + self.width + margin)))

    def intersects(self, Region other not None):
        cdef Py_ssize_t row, col
        for row in range(max(self.top, other.top),
                         min(self.top + self.height, other.top + other.height)):
            for col in range(max(self.left, other.left),
                             min(self.left + self.width, other.left + other.width)):
                if (self.is_member[row - self.top, col - self.left]
                        and other.is_member[row - other.top, col - other.left]):
                    return True
        return False

    def select_cells(self, is_selected):
        return Region(np.asarray(self.cell_indexes)[is_selected], self.image_shape)

    def list_outer_cells(self):
        return np.divmod(np.asarray(self.outline)[:self.pair_count, 2], self.cols)

    def extract_core(self, const uint8_t[:, ::1] levels not None,
                     const Cell[:, ::1] cells not None):
        cdef const uint8_t *image = self.get_levels(levels)
        cdef const Cell *state = self.get_cells(cells)
        cdef Py_ssize_t i
        contrasts = np.empty(self.area, np.float32)
        cdef float[::1] out = contrasts
        for i in range(self.area):
            out[i] = fabsf(image[self.cell_indexes[i]] - state[self.cell_indexes[i]].background)
        cdef float quartile = np.sort(contrasts)[self.area * 3 // 4]
        is_core = contrasts >= MIN_CORE_CONTRAST_RATIO * quartile
        return self if is_core.all() else self.select_cells(is_core)

    def measure_edge_steps(self, const uint8_t[:, ::1] levels not None,
                           const Cell[:, ::1] cells not None, bint needs_both):
        cdef const uint8_t *image = self.get_levels(levels)
        cdef const Cell *state = self.get_cells(cells)
        cdef float samples[3][3]
        cdef bint is_known[3]
        cdef double[3] totals = [0, 0, 0]
        cdef int[3] counts = [0, 0, 0]
        cdef Py_ssize_t i, j
        for i in range(self.pair_count):
            for j in range(3):
                samples[0][j] = image[self.outline[i, j]]
                samples[1][j] = state[self.outline[i, j]].background
                samples[2][j] = samples[0][j] - samples[1][j]
            for j in range(2):
                is_known[j] = samples[j][0] != 0 and samples[j][1] != 0 and samples[j][2] != 0
            is_known[2] = is_known[0] and is_known[1]
            for j in range(3):
                if is_known[2 if needs_both else j]:
                    totals[j] += max(fabsf(samples[j][0] - samples[j][2]),
                                     fabsf(samples[j][1] - samples[j][2]))
                    counts[j] += 1
        return tuple([totals[j] / max(1, counts[j]) for j in range(3)])

    def measure_interior(self, const uint8_t[:, ::1] levels not None,
                         const Cell[:, ::1] cells not None):
        cdef const uint8_t *image = self.get_levels(levels)
        cdef const Cell *state = self.get_cells(cells)
        cdef Py_ssize_t i, row, col, dy, neighbor, count = 0
        cdef double contrast = 0, product = 0, after_energy = 0, before_energy = 0, after, before
        for i in range(self.area):
            contrast += fabsf(image[self.cell_indexes[i]] - state[self.cell_indexes[i]].background)
        for row in range(self.height):
            for col in range(self.width):
                if not self.is_interior(row, col):
                    continue
                i = (self.top + row) * self.cols + self.left + col
                for dy in range(2):
                    if self.is_interior(row + dy, col + 1 - dy):
                        neighbor = i + (self.cols if dy else 1)
                        after = image[neighbor] - image[i]
                        before = state[neighbor].background - state[i].background
                        product += after * before
                        after_energy += after * after
                        before_energy += before * before
                        count += 1
        return (contrast / self.area,
                product / sqrt(after_energy * before_energy) if product else 0, count)

    cdef bint is_interior(self, Py_ssize_t row, Py_ssize_t col) noexcept:
        return (0 < row < self.height - 1 and 0 < col < self.width - 1 and self.is_member[row, col]
                and self.is_member[row - 1, col] and self.is_member[row + 1, col]
                and self.is_member[row, col - 1] and self.is_member[row, col + 1])

    def is_static(self, const uint8_t[:, ::1] levels not None):
        cdef const uint8_t *image = self.get_levels(levels)
        cdef Py_ssize_t i, inner, outer, moving_count = 0, top_count = 0, moving_top_count = 0
        cdef bint is_moving
        for i in range(self.pair_count):
            inner, outer = self.outline[i, 0], self.outline[i, 2]
            is_moving = image[(inner + outer) // 2] == UNKNOWN or image[outer] == UNKNOWN
            moving_count += is_moving
            if outer == inner - 2 * self.cols:
                top_count += 1
                moving_top_count += is_moving
        return moving_count <= 0.3 * self.pair_count and 2 * moving_top_count <= top_count

    def find_origin(self, const Cell[:, ::1] cells not None):
        cdef const Cell *state = self.get_cells(cells)
        cdef const Cell *cell
        cdef Py_ssize_t i, early_count = 0, owned_count = 0
        cdef dict counts = {}, heights = {}
        start_times = np.empty(self.area)
        cdef double[::1] out = start_times
        for i in range(self.area):
            out[i] = state[self.cell_indexes[i]].start_time
        # Passers-by reset some cells, so the earlier ones are the better evidence.
        start_times.sort()
        cdef double start_time = out[self.area // 4]
        for i in range(self.area):
            cell = &state[self.cell_indexes[i]]
            early_count += cell.start_time <= start_time
            if cell.start_time <= start_time and cell.owner_id >= 0:
                owned_count += 1
                owner_id = cell.owner_id
                counts[owner_id] = counts.get(owner_id, 0) + 1
                heights[owner_id] = max(heights.get(owner_id, -INFINITY), cell.owner_height)
        if not owned_count or 3 * owned_count < early_count:
            return start_time, -1, INFINITY
        owner_id = max(sorted(counts), key=counts.get)
        return start_time, owner_id, heights[owner_id]

    def find_last_visit(self, const Cell[:, ::1] cells not None):
        cdef const Cell *last = self.get_cells(cells) + self.top * self.cols + self.left
        cdef Py_ssize_t row, col
        for row in range(self.top, self.top + self.height):
            for col in range(self.left, self.left + self.width):
                if cells[row, col].visit_time > last.visit_time:
                    last = &cells[row, col]
        return last.visitor_id, last.visit_time
