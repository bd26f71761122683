# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The per-frame drawing of a recap or a clip."""

from libc.stdint cimport uint8_t

include "_validation.pxi"

cdef enum:
    NEUTRAL_CHROMA = 128
    SHADE_LUMA = 12  # added to a quarter of the luma, which keeps black at 16


cdef class Canvas:
    """See _drawing.pyi."""

    cdef uint8_t[:, :] luma, u, v
    cdef readonly Py_ssize_t width, height

    def __cinit__(self, uint8_t[:, :] luma not None, uint8_t[:, :] u not None,
                  uint8_t[:, :] v not None):
        self.height, self.width = u.shape[0], u.shape[1]
        require_shape("luma", luma.shape, (2 * self.height, 2 * self.width))
        require_shape("v", v.shape, (self.height, self.width))
        self.luma, self.u, self.v = luma, u, v

    def draw_outline(self, int x, int y, int width, int height, int line_width,
                     (uint8_t, uint8_t, uint8_t) color):
        cdef Py_ssize_t left = max(0, x), right = min(self.width, <Py_ssize_t>x + width)
        cdef Py_ssize_t top = max(0, y), bottom = min(self.height, <Py_ssize_t>y + height)
        self.fill(left, top, right, min(bottom, top + line_width), color)
        self.fill(left, max(top, bottom - line_width), right, bottom, color)
        self.fill(left, top, min(right, left + line_width), bottom, color)
        self.fill(max(left, right - line_width), top, right, bottom, color)

    def draw_text(self, const uint8_t[:, :] text not None, int left, int top,
                  uint8_t u=NEUTRAL_CHROMA, uint8_t v=NEUTRAL_CHROMA, bint is_translucent=False):
        require_range("left", left, 0, self.width)
        require_range("top", top, 0, self.height)
        cdef Py_ssize_t row_count = min(text.shape[0] // 2, self.height - top)
        cdef Py_ssize_t column_count = min(text.shape[1] // 2, self.width - left)
        cdef Py_ssize_t row, column
        cdef uint8_t shade
        cdef uint8_t *pixel
        for row in range(2 * row_count):
            for column in range(2 * column_count):
                pixel = &self.luma[2 * top + row, 2 * left + column]
                shade = (pixel[0] >> 2) + SHADE_LUMA if is_translucent else 0
                pixel[0] = max(shade, text[row, column])
        fill_plane(self.u, left, top, left + column_count, top + row_count, u)
        fill_plane(self.v, left, top, left + column_count, top + row_count, v)

    cdef void fill(self, Py_ssize_t left, Py_ssize_t top, Py_ssize_t right, Py_ssize_t bottom,
                   (uint8_t, uint8_t, uint8_t) color) noexcept:
        fill_plane(self.luma, 2 * left, 2 * top, 2 * right, 2 * bottom, color[0])
        fill_plane(self.u, left, top, right, bottom, color[1])
        fill_plane(self.v, left, top, right, bottom, color[2])


cdef void fill_plane(uint8_t[:, :] plane, Py_ssize_t left, Py_ssize_t top, Py_ssize_t right,
                     Py_ssize_t bottom, uint8_t value) noexcept:
    cdef Py_ssize_t row, column
    for row in range(top, bottom):
        for column in range(left, right):
            plane[row, column] = value
