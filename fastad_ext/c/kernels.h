/* Interface of the SIMD kernels. The caller owns every buffer and validates every size.
 *
 * pyramid: one frame at 20x20, 30x40 and 120x160 pixels, concatenated as row-major uint8.
 * region:  a 10x10 patch of a pyramid, indexed row-major, coarsest scale first.
 * cube:    one region over FA_CUBE_DEPTH consecutive frames.
 * cell:    a 4x4 block of an image, for which one flow vector is estimated.
 */
#ifndef FASTAD_KERNELS_H
#define FASTAD_KERNELS_H

#include <stddef.h>
#include <stdint.h>

enum {
    FA_PATCH_SIZE = 10,
    FA_CUBE_DEPTH = 5,
    FA_CUBE_VOXELS = FA_CUBE_DEPTH * FA_PATCH_SIZE * FA_PATCH_SIZE,
    FA_REGION_COUNT = 4 + 12 + 192,
    FA_PYRAMID_BYTES = FA_REGION_COUNT * FA_PATCH_SIZE * FA_PATCH_SIZE,
    FA_FEATURE_DIM = 100,
    FA_PANEL_WIDTH = 16, /* columns per panel of a packed matrix */
    FA_PANEL_COUNT = (FA_FEATURE_DIM + FA_PANEL_WIDTH - 1) / FA_PANEL_WIDTH,
    FA_NOISE_FLOOR = 4, /* frame difference due to sensor noise, in gray levels */
    FA_MAX_ISAS = 3
};

/* The motion kernels take contiguous images of 40 to FA_MAX_IMAGE_SIDE pixels per side, whose rows
 * are a multiple of 8 and whose columns are a multiple of 16. */
enum {
    FA_CELL_SIZE = 4,  /* in pixels per side */
    FA_MIN_CHANGE = 7, /* lower bound of the change threshold, in gray levels */
    FA_MAX_IMAGE_SIDE = 640,
    FA_MAX_TILES = 72,
    FA_PADDING = 8,
    FA_PLANE_COUNT = 8,
    FA_COST_BUFFER_LENGTH = 3 * (FA_MAX_IMAGE_SIDE / FA_CELL_SIZE + 2) * 256 + 32
};

/* Translation and illumination change between two images:
 * after(x + dx, y + dy) = gain * before(x, y) + offset, with a mean absolute residual of `noise`.
 * dx and dy are in pixels; offset and noise are in gray levels. */
typedef struct {
    float dx, dy, gain, offset, noise;
} FaGlobalMotion;

/* Velocity in cells per frame. weight = match confidence * fraction of changed pixels, in [0,
 * 1]. */
typedef struct {
    float dx, dy, weight;
} FaFlowVector;

typedef struct {
    uint8_t *planes;         /* FA_PLANE_COUNT images, padded by FA_PADDING on each side */
    int16_t *wide_planes;    /* two int16 images of the same padded size */
    uint16_t *cost_buffer;   /* FA_COST_BUFFER_LENGTH elements */
    float *changed_fraction; /* one per cell; must be initialized to finite values */
} FaFlowScratch;

/* Area-resize weights along one axis:
 * output[i] = sum over k < tap_count of weights[i * tap_count + k] * input[start_indices[i] +
 * k]. */
typedef struct {
    int input_size, output_size, tap_count;
    int32_t *start_indices;
    int16_t *weights;
} FaResizeAxis;

typedef struct {
    FaResizeAxis vertical, horizontal;
    int16_t *row_buffer; /* one vertically resized row */
} FaResizePlan;

/* `cols` must be a multiple of 4. Returns NULL when out of memory. */
FaResizePlan *fa_create_resize_plan(int src_rows, int src_cols, int rows, int cols);
void fa_free_resize_plan(FaResizePlan *plan);

typedef struct {
    const char *name;

    /* Area resize. If `is_limited_range`, luma is also expanded from 16-235 to 0-255. */
    void (*resize)(FaResizePlan *plan, const uint8_t *src, ptrdiff_t stride, int is_limited_range,
                   uint8_t *dst);

    /* out[region] = sum over its pixels of max(|after - before| - FA_NOISE_FLOOR, 0). */
    void (*compute_region_differences)(const uint8_t *before, const uint8_t *after, uint16_t *out);

    /* Copies region region_indices[i] of the FA_CUBE_DEPTH pyramids from first_frames[i] to cube i,
     * in (t, y, x) order. */
    void (*gather_cubes)(const uint8_t *pyramids, const int32_t *region_indices,
                         const int32_t *first_frames, ptrdiff_t cube_count, int16_t *cubes);

    /* features = standardize(scale * (weights . cube) + offset), with cubes as in gather_cubes.
     * feature_std: the standard deviation of each feature vector before standardization.
     * weights: [FA_PANEL_COUNT][FA_CUBE_VOXELS / 2][FA_PANEL_WIDTH][2]. */
    void (*project_cubes)(const uint8_t *pyramids, const int32_t *region_indices,
                          const int32_t *first_frames, ptrdiff_t cube_count, const int16_t *weights,
                          const float *scale, const float *offset, float *features,
                          float *feature_std);

    /* Finds, for each feature vector, the first combination of its region whose squared
     * reconstruction error is below `bound`. Region r has the combinations from start_indices[r] to
     * start_indices[r + 1], exclusive.
     * bases: [combination][panel_count][FA_FEATURE_DIM][FA_PANEL_WIDTH], with orthonormal or zero
     * columns.
     * match_indices: the combination's index within its region, or -1 if none matches.
     * min_errors: the minimum error over the combinations tested. */
    void (*match_combinations)(const float *features, const int32_t *region_indices,
                               ptrdiff_t cube_count, const float *bases, int panel_count,
                               const int32_t *start_indices, float bound, int32_t *match_indices,
                               float *min_errors);

    /* Estimates the global motion from `before` to `after`. `scratch` has rows * cols bytes. */
    void (*estimate_global_motion)(const uint8_t *before, const uint8_t *after, int rows, int cols,
                                   uint8_t *scratch, FaGlobalMotion *out);

    /* Estimates each cell's flow and transient pixel count in images[2]. The images are at frame
     * offsets -long_lag, -short_lag, 0, short_lag and long_lag. `global_motions` maps images 0, 1,
     * 3 and 4 to images[2]. */
    void (*estimate_flow)(const uint8_t *const images[5], const FaGlobalMotion global_motions[4],
                          int long_lag, int short_lag, int rows, int cols, FaFlowScratch *scratch,
                          FaFlowVector *flow, uint8_t *transient_counts);
} FaKernels;

/* Writes the kernel table of each ISA that this CPU supports, slowest first. Returns the count. */
int fa_list_supported_isas(const FaKernels *tables[FA_MAX_ISAS]);

#if defined(__x86_64__) || defined(_M_X64)
#define FA_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define FA_ARM 1
#endif

extern const FaKernels fa_portable, fa_avx2, fa_avx512, fa_neon;

#endif
