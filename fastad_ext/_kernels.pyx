# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# cython: cdivision=True
"""Bindings of the C kernels. Each validates its arrays, then releases the GIL.

The `const` arrays are inputs and the others are outputs. kernels.py documents the arguments, and
c/kernels.h the memory layouts.
"""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t

include "_validation.pxi"


cdef extern from "kernels.h" nogil:
    enum:
        FA_PATCH_SIZE, FA_CUBE_DEPTH, FA_CUBE_VOXELS, FA_REGION_COUNT, FA_PYRAMID_BYTES
        FA_FEATURE_DIM, FA_PANEL_WIDTH, FA_PANEL_COUNT, FA_MAX_ISAS, FA_CELL_SIZE
        FA_MAX_IMAGE_SIDE, FA_PADDING, FA_PLANE_COUNT, FA_COST_BUFFER_LENGTH

    ctypedef struct FaGlobalMotion:
        float dx, dy, gain, offset, noise

    ctypedef struct FaFlowVector:
        pass

    ctypedef struct FaFlowScratch:
        uint8_t *planes
        int16_t *wide_planes
        uint16_t *cost_buffer
        float *changed_fraction

    ctypedef struct FaResizePlan:
        pass

    ctypedef struct FaKernels:
        const char *name
        void (*resize)(FaResizePlan *, const uint8_t *, ptrdiff_t, int, uint8_t *) noexcept nogil
        void (*compute_region_differences)(const uint8_t *, const uint8_t *,
                                           uint16_t *) noexcept nogil
        void (*gather_cubes)(const uint8_t *, const int32_t *, const int32_t *, ptrdiff_t,
                             int16_t *) noexcept nogil
        void (*project_cubes)(const uint8_t *, const int32_t *, const int32_t *, ptrdiff_t,
                              const int16_t *, const float *, const float *, float *,
                              float *) noexcept nogil
        void (*match_combinations)(const float *, const int32_t *, ptrdiff_t, const float *, int,
                                   const int32_t *, float, int32_t *, float *) noexcept nogil
        void (*estimate_global_motion)(const uint8_t *, const uint8_t *, int, int, uint8_t *,
                                       FaGlobalMotion *) noexcept nogil
        void (*estimate_flow)(const uint8_t **, const FaGlobalMotion *, int, int, int, int,
                              FaFlowScratch *, FaFlowVector *, uint8_t *) noexcept nogil

    FaResizePlan *fa_create_resize_plan(int, int, int, int)
    void fa_free_resize_plan(FaResizePlan *)
    int fa_list_supported_isas(const FaKernels **)

cdef enum:
    FINE_ROWS = 120
    FINE_COLS = 160
    FINE_OFFSET = FA_PYRAMID_BYTES - FINE_ROWS * FINE_COLS
    MAX_SIDE_PIXELS = 16384

CELL_SIZE = FA_CELL_SIZE
CUBE_DEPTH = FA_CUBE_DEPTH
CUBE_VOXELS = FA_CUBE_VOXELS
FEATURE_DIM = FA_FEATURE_DIM
PANEL_WIDTH = FA_PANEL_WIDTH
PATCH_SIZE = FA_PATCH_SIZE
PYRAMID_BYTES = FA_PYRAMID_BYTES
REGION_COUNT = FA_REGION_COUNT
MAX_FRAME_SIDE = MAX_SIDE_PIXELS
SCALE_SHAPES = ((20, 20), (30, 40), (FINE_ROWS, FINE_COLS))

cdef const FaKernels *tables[FA_MAX_ISAS]
cdef int isa_count = fa_list_supported_isas(tables)
cdef const FaKernels *kernels = tables[isa_count - 1]


def list_supported_isas():
    """Return the names of the instruction sets that this CPU supports, slowest first."""
    return [tables[i].name.decode() for i in range(isa_count)]


def get_active_isa():
    """Return the name of the instruction set that the kernels use."""
    return kernels.name.decode()


def set_active_isa(str name):
    """Select the instruction set of all kernels in this process.

    Args:
        name: One of `list_supported_isas()`.

    Raises:
        ValueError: If this CPU does not support `name`.
    """
    global kernels
    supported = list_supported_isas()
    if name not in supported:
        raise ValueError(f"the ISA must be one of {', '.join(supported)} on this CPU, got {name!r}")
    kernels = tables[<int>supported.index(name)]


cdef int require_indices(str name, const int32_t[::1] indices, Py_ssize_t stop) except -1:
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        require_range(name, indices[i], 0, stop - 1)
    return 0


cdef int require_cubes(const uint8_t[:, ::1] pyramids, const int32_t[::1] region_indices,
                       const int32_t[::1] first_frames) except -1:
    require_shape("pyramids", pyramids.shape, (pyramids.shape[0], FA_PYRAMID_BYTES))
    require_shape("first_frames", first_frames.shape, (region_indices.shape[0],))
    require_indices("region_indices", region_indices, FA_REGION_COUNT)
    return require_indices("first_frames", first_frames, pyramids.shape[0] - FA_CUBE_DEPTH + 1)


cdef class PyramidBuilder:
    """Builds pyramids from frames of one size. Not thread-safe: it owns scratch buffers.

    Args:
        rows: Frame height in pixels, from 1 to `MAX_FRAME_SIDE`.
        cols: Frame width in pixels, from 1 to `MAX_FRAME_SIDE`.
        quarter_turns: Counterclockwise rotation to apply, in multiples of 90 degrees.

    Raises:
        ValueError: If `rows` or `cols` is out of range.
    """

    cdef FaResizePlan *fine_plan
    cdef FaResizePlan *middle_plan
    cdef FaResizePlan *coarse_plan
    cdef tuple frame_shape
    cdef int quarter_turns
    cdef uint8_t unrotated[FINE_ROWS * FINE_COLS]

    def __cinit__(self, int rows, int cols, int quarter_turns=0):
        require_range("rows", rows, 1, MAX_SIDE_PIXELS)
        require_range("cols", cols, 1, MAX_SIDE_PIXELS)
        self.frame_shape = (rows, cols)
        self.quarter_turns = quarter_turns & 3
        if quarter_turns & 1:
            self.fine_plan = fa_create_resize_plan(rows, cols, FINE_COLS, FINE_ROWS)
        else:
            self.fine_plan = fa_create_resize_plan(rows, cols, FINE_ROWS, FINE_COLS)
        # The coarser scales divide the finest exactly, so they are computed from it.
        self.middle_plan = fa_create_resize_plan(FINE_ROWS, FINE_COLS, 30, 40)
        self.coarse_plan = fa_create_resize_plan(FINE_ROWS, FINE_COLS, 20, 20)
        if not (self.fine_plan and self.middle_plan and self.coarse_plan):
            raise MemoryError

    def __dealloc__(self):
        fa_free_resize_plan(self.fine_plan)
        fa_free_resize_plan(self.middle_plan)
        fa_free_resize_plan(self.coarse_plan)

    def build(self, const uint8_t[:, :] luma not None, bint is_limited_range,
              uint8_t[::1] out not None, const uint8_t[::1] mask=None):
        """Resize one frame to the three scales of a pyramid.

        Args:
            luma: uint8, shape (rows, cols). The row stride may be padded or negative.
            is_limited_range: Whether to expand `luma` from 16-235 to 0-255.
            out: uint8, shape (PYRAMID_BYTES,). Receives the pyramid.
            mask: uint8, shape (120 * 160,). ANDed with the finest scale, from which the other
                scales are computed.

        Raises:
            ValueError: If an array has the wrong shape, dtype or strides.
        """
        require_shape("luma", luma.shape, self.frame_shape)
        if luma.shape[1] > 1:
            require_stride("luma.strides[1]", luma.strides[1], 1)
        require_shape("out", out.shape, (FA_PYRAMID_BYTES,))
        if mask is not None:
            require_shape("mask", mask.shape, (FINE_ROWS * FINE_COLS,))
        cdef uint8_t *fine_image = &out[FINE_OFFSET]
        cdef bint is_masked = mask is not None
        cdef int i
        with nogil:
            kernels.resize(self.fine_plan, &luma[0, 0], luma.strides[0], is_limited_range,
                           &self.unrotated[0] if self.quarter_turns else fine_image)
            if self.quarter_turns:
                rotate_image(self.unrotated, self.quarter_turns, fine_image)
            if is_masked:
                for i in range(FINE_ROWS * FINE_COLS):
                    fine_image[i] &= mask[i]
            kernels.resize(self.coarse_plan, fine_image, FINE_COLS, False, &out[0])
            kernels.resize(self.middle_plan, fine_image, FINE_COLS, False, &out[20 * 20])


cdef void rotate_image(const uint8_t *src, int quarter_turns, uint8_t *dst) noexcept nogil:
    cdef int y, x, origin, row_step, col_step
    if quarter_turns == 1:
        origin, row_step, col_step = FINE_ROWS - 1, -1, FINE_ROWS
    elif quarter_turns == 2:
        origin, row_step, col_step = FINE_ROWS * FINE_COLS - 1, -FINE_COLS, -1
    else:
        origin, row_step, col_step = FINE_ROWS * (FINE_COLS - 1), 1, -FINE_ROWS
    for y in range(FINE_ROWS):
        for x in range(FINE_COLS):
            dst[y * FINE_COLS + x] = src[origin + y * row_step + x * col_step]


def compute_region_differences(const uint8_t[:, ::1] pyramids not None,
                               uint16_t[:, ::1] out not None):
    require_shape("pyramids", pyramids.shape, (pyramids.shape[0], FA_PYRAMID_BYTES))
    require_shape("out", out.shape, (pyramids.shape[0] - 1, FA_REGION_COUNT))
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            kernels.compute_region_differences(&pyramids[i, 0], &pyramids[i + 1, 0], &out[i, 0])


def gather_cubes(const uint8_t[:, ::1] pyramids not None,
                 const int32_t[::1] region_indices not None,
                 const int32_t[::1] first_frames not None, int16_t[:, ::1] out not None):
    require_cubes(pyramids, region_indices, first_frames)
    require_shape("out", out.shape, (region_indices.shape[0], FA_CUBE_VOXELS))
    with nogil:
        kernels.gather_cubes(&pyramids[0, 0], &region_indices[0], &first_frames[0], out.shape[0],
                             &out[0, 0])


def project_cubes(const uint8_t[:, ::1] pyramids not None,
                  const int32_t[::1] region_indices not None,
                  const int32_t[::1] first_frames not None, const int16_t[::1] weights not None,
                  const float[::1] scale not None, const float[::1] offset not None,
                  float[:, ::1] out not None, float[::1] feature_std not None):
    require_cubes(pyramids, region_indices, first_frames)
    require_shape("weights", weights.shape, (FA_PANEL_COUNT * FA_PANEL_WIDTH * FA_CUBE_VOXELS,))
    require_shape("scale", scale.shape, (FA_FEATURE_DIM,))
    require_shape("offset", offset.shape, (FA_FEATURE_DIM,))
    require_shape("out", out.shape, (region_indices.shape[0], FA_FEATURE_DIM))
    require_shape("feature_std", feature_std.shape, (region_indices.shape[0],))
    with nogil:
        kernels.project_cubes(&pyramids[0, 0], &region_indices[0], &first_frames[0], out.shape[0],
                              &weights[0], &scale[0], &offset[0], &out[0, 0], &feature_std[0])


def match_combinations(const float[:, ::1] features not None,
                       const int32_t[::1] region_indices not None,
                       const float[:, :, :, ::1] bases not None,
                       const int32_t[::1] start_indices not None, float bound,
                       int32_t[::1] out not None, float[::1] min_errors not None):
    require_shape("features", features.shape, (region_indices.shape[0], FA_FEATURE_DIM))
    require_shape("out", out.shape, (region_indices.shape[0],))
    require_shape("min_errors", min_errors.shape, (region_indices.shape[0],))
    require_shape("bases", bases.shape,
                  (bases.shape[0], bases.shape[1], FA_FEATURE_DIM, FA_PANEL_WIDTH))
    require_shape("start_indices", start_indices.shape, (FA_REGION_COUNT + 1,))
    require_indices("region_indices", region_indices, FA_REGION_COUNT)
    require_indices("start_indices", start_indices, bases.shape[0] + 1)
    with nogil:
        kernels.match_combinations(&features[0, 0], &region_indices[0], out.shape[0],
                                   &bases[0, 0, 0, 0], <int>bases.shape[1], &start_indices[0],
                                   bound, &out[0], &min_errors[0])


cdef int require_images(const uint8_t[:, :, :] images) except -1:
    cdef Py_ssize_t rows = images.shape[1], cols = images.shape[2]
    require_range("images.shape[1]", images.shape[1], 40, FA_MAX_IMAGE_SIDE)
    require_range("images.shape[2]", images.shape[2], 40, FA_MAX_IMAGE_SIDE)
    if rows % 8 or cols % 16:
        raise ValueError(f"images must have a multiple of (8, 16) pixels, got {(rows, cols)}")
    require_stride("images.strides[1]", images.strides[1], cols)
    return require_stride("images.strides[2]", images.strides[2], 1)


def estimate_global_motion(const uint8_t[:, :, :] images not None, float[:, ::1] out not None):
    require_images(images)
    require_shape("out", out.shape, (images.shape[0] - 1, 5))
    cdef int rows = <int>images.shape[1], cols = <int>images.shape[2]
    cdef uint8_t[::1] scratch = bytearray(rows * cols)
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            kernels.estimate_global_motion(&images[i, 0, 0], &images[i + 1, 0, 0], rows, cols,
                                           &scratch[0], <FaGlobalMotion *>&out[i, 0])


cdef FaGlobalMotion compose_global_motion(const FaGlobalMotion *global_motions, Py_ssize_t source,
                                          Py_ssize_t target) noexcept nogil:
    """Compose the per-frame motions from frame `source` to frame `target`, in either order."""
    cdef FaGlobalMotion total = FaGlobalMotion(0, 0, 1, 0, 0), step
    cdef Py_ssize_t i
    for i in range(min(source, target), max(source, target)):
        step = global_motions[i]
        total = FaGlobalMotion(total.dx + step.dx, total.dy + step.dy, total.gain * step.gain,
                               total.offset * step.gain + step.offset, max(total.noise, step.noise))
    total.gain = min(max(total.gain, <float>0.0625), <float>16)
    if source < target:
        return total
    return FaGlobalMotion(-total.dx, -total.dy, 1 / total.gain, -total.offset / total.gain,
                          total.noise)


def estimate_flow(const uint8_t[:, :, :] images not None,
                  const float[:, ::1] global_motions not None, const int32_t[:, ::1] lags not None,
                  float[:, :, :, :] flow not None, uint8_t[:, :, ::1] transient_counts not None):
    require_images(images)
    cdef int k, rows = <int>images.shape[1], cols = <int>images.shape[2]
    grid_shape = (lags.shape[0], rows // FA_CELL_SIZE, cols // FA_CELL_SIZE)
    require_shape("global_motions", global_motions.shape, (images.shape[0] - 1, 5))
    require_shape("lags", lags.shape, (lags.shape[0], 2))
    require_shape("flow", flow.shape, grid_shape + (3,))
    require_stride("flow.strides[1]", flow.strides[1], flow.shape[2] * sizeof(FaFlowVector))
    require_stride("flow.strides[2]", flow.strides[2], sizeof(FaFlowVector))
    require_stride("flow.strides[3]", flow.strides[3], sizeof(float))
    require_shape("transient_counts", transient_counts.shape, grid_shape)
    cdef Py_ssize_t i, center, radius = (images.shape[0] - lags.shape[0]) // 2
    for i in range(lags.shape[0]):
        require_range("lags[:, 0]", lags[i, 0], 1, radius)
        require_range("lags[:, 1]", lags[i, 1], 1, lags[i, 0])
    cdef int padded_size = (rows + 2 * FA_PADDING) * (cols + 2 * FA_PADDING)
    cdef uint8_t[::1] planes = bytearray(FA_PLANE_COUNT * padded_size)
    cdef uint8_t[::1] wide_planes = bytearray(2 * padded_size * sizeof(int16_t))
    cdef uint8_t[::1] cost_buffer = bytearray(FA_COST_BUFFER_LENGTH * sizeof(uint16_t))
    cdef uint8_t[::1] changed_fraction = bytearray(flow.shape[1] * flow.shape[2] * sizeof(float))
    cdef FaFlowScratch scratch = FaFlowScratch(&planes[0], <int16_t *>&wide_planes[0],
                                               <uint16_t *>&cost_buffer[0],
                                               <float *>&changed_fraction[0])
    cdef int[5] offsets
    cdef const uint8_t *window[5]
    cdef FaGlobalMotion window_motions[4]
    with nogil:
        for i in range(lags.shape[0]):
            center = i + radius
            offsets[:] = [-lags[i, 0], -lags[i, 1], 0, lags[i, 1], lags[i, 0]]
            for k in range(5):
                window[k] = &images[center + offsets[k], 0, 0]
            for k in range(4):
                window_motions[k] = compose_global_motion(<FaGlobalMotion *>&global_motions[0, 0],
                                                          center + offsets[k + k // 2], center)
            kernels.estimate_flow(window, window_motions, lags[i, 0], lags[i, 1], rows, cols,
                                  &scratch, <FaFlowVector *>&flow[i, 0, 0, 0],
                                  &transient_counts[i, 0, 0])
