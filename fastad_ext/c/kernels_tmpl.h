/* Template of all kernels, compiled once per ISA.
 *
 * The compiler vectorizes the plain loops, but does not generate the 16-bit multiply-add. The
 * including file therefore defines:
 *
 *   KERNEL_TABLE, ISA_NAME  the symbol and the name of the ISA's FaKernels table
 *   Accumulator             FA_PANEL_WIDTH int32 sums; zero_accumulator, store_accumulator
 *   ACCUMULATOR_COUNT       the number of accumulators that fit in registers
 *   multiply_accumulate(sums, w, x)
 *       sums[j] += w[2j] * x[0] + w[2j + 1] * x[1]
 *   compute_4_dot_products(x, offsets, w, length, out)
 *       out[i] = sum over k < length of x[offsets[i] + k] * w[i * length + k], for i < 4
 *   HAS_AVX2_INTRINSICS     optional; selects intrinsics where the compiler's code is slow
 *
 * Integer arithmetic is exact and floats are added in a fixed order, so all ISAs give bit-identical
 * results.
 */
#define FOR_EACH_SCALE(APPLY) \
    APPLY(0, 20, 20) APPLY(4, 30, 40) APPLY(16, 120, 160) /* first region, rows, columns */
#define PATCH_PIXELS (FA_PATCH_SIZE * FA_PATCH_SIZE)
#define MAX_PYRAMID_COLS 160

#include "resize_tmpl.h"

static inline uint8_t abs_diff(uint8_t a, uint8_t b)
{
    const uint8_t high = a > b ? a : b, low = a > b ? b : a;
    return (uint8_t)(high - low);
}

/* Returns pixels[0] + pixels[1], in a form that needs no vector shuffle. */
static inline uint16_t sum_pair(const uint8_t *pixels)
{
    uint16_t pair;
    memcpy(&pair, pixels, sizeof pair);
    return (uint16_t)((pair & 255) + (pair >> 8));
}

static inline void compute_scale_differences(const uint8_t *restrict a, const uint8_t *restrict b,
                                             int rows, int cols, uint16_t *restrict out)
{
    for (int top = 0; top < rows; top += FA_PATCH_SIZE, out += cols / FA_PATCH_SIZE) {
        uint8_t excess[FA_PATCH_SIZE * MAX_PYRAMID_COLS], has_excess = 0;
        uint16_t pair_sums[MAX_PYRAMID_COLS / 2];
        for (int i = 0; i < FA_PATCH_SIZE * cols; i++) {
            const uint8_t difference = abs_diff(a[top * cols + i], b[top * cols + i]);
            excess[i] = (uint8_t)((difference > FA_NOISE_FLOOR ? difference : FA_NOISE_FLOOR) -
                                  FA_NOISE_FLOOR);
            has_excess |= excess[i];
        }
        if (!has_excess) {
            memset(out, 0, (size_t)cols / FA_PATCH_SIZE * sizeof *out);
            continue;
        }
        for (int x = 0; x < cols / 2; x++) {
            uint16_t sum = 0;
            for (int y = 0; y < FA_PATCH_SIZE; y++)
                sum = (uint16_t)(sum + sum_pair(excess + y * cols + 2 * x));
            pair_sums[x] = sum;
        }
        for (int region = 0; region < cols / FA_PATCH_SIZE; region++) {
            int sum = 0;
            for (int x = 0; x < FA_PATCH_SIZE / 2; x++)
                sum += pair_sums[region * FA_PATCH_SIZE / 2 + x];
            out[region] = (uint16_t)sum;
        }
    }
}

static void compute_region_differences(const uint8_t *before, const uint8_t *after, uint16_t *out)
{
#define DIFFERENCE_SCALE(first_region, rows, cols)                             \
    compute_scale_differences(before + first_region * PATCH_PIXELS,            \
                              after + first_region * PATCH_PIXELS, rows, cols, \
                              out + first_region);
    FOR_EACH_SCALE(DIFFERENCE_SCALE)
}

static void gather_cubes(const uint8_t *pyramids, const int32_t *region_indices,
                         const int32_t *first_frames, ptrdiff_t cube_count, int16_t *cubes)
{
    for (ptrdiff_t i = 0; i < cube_count; i++) {
        int index = 0, width = 0, scale_offset = 0;
#define LOCATE_REGION(first_region, rows, cols)                 \
    if (region_indices[i] >= first_region)                      \
        index = region_indices[i] - first_region, width = cols, \
        scale_offset = first_region * PATCH_PIXELS;
        FOR_EACH_SCALE(LOCATE_REGION)
        const uint8_t *top_left =
            pyramids + (ptrdiff_t)first_frames[i] * FA_PYRAMID_BYTES + scale_offset +
            index * FA_PATCH_SIZE / width * FA_PATCH_SIZE * width + index * FA_PATCH_SIZE % width;
        uint8_t voxels[FA_CUBE_VOXELS];
        for (int t = 0; t < FA_CUBE_DEPTH; t++)
            for (int y = 0; y < FA_PATCH_SIZE; y++)
                memcpy(voxels + t * PATCH_PIXELS + y * FA_PATCH_SIZE,
                       top_left + t * FA_PYRAMID_BYTES + y * width, FA_PATCH_SIZE);
        for (int v = 0; v < FA_CUBE_VOXELS; v++)
            cubes[i * FA_CUBE_VOXELS + v] = voxels[v];
    }
}

/* Uses four partial sums, which the compiler can vectorize without reordering additions. */
static inline float compute_dot_product(const float *restrict a, const float *restrict b,
                                        int length)
{
    float sums[4] = {0};
    for (int i = 0; i < length; i += 4) {
        NO_UNROLL
        for (int j = 0; j < 4; j++)
            sums[j] += a[i + j] * b[i + j];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static inline float standardize_features(const int32_t *restrict sums, const float *restrict scale,
                                         const float *restrict offset, float *restrict x)
{
    float totals[4] = {0};
    for (int d = 0; d < FA_FEATURE_DIM; d++)
        x[d] = (float)sums[d] * scale[d] + offset[d];
    for (int d = 0; d < FA_FEATURE_DIM; d += 4) {
        NO_UNROLL
        for (int j = 0; j < 4; j++)
            totals[j] += x[d + j];
    }
    const float mean = ((totals[0] + totals[1]) + (totals[2] + totals[3])) / FA_FEATURE_DIM;
    for (int d = 0; d < FA_FEATURE_DIM; d++)
        x[d] -= mean;
    const float variance = compute_dot_product(x, x, FA_FEATURE_DIM) / FA_FEATURE_DIM;
    const float gain = variance > 1e-12f ? 1 / sqrtf(variance) : 0;
    for (int d = 0; d < FA_FEATURE_DIM; d++)
        x[d] *= gain;
    return sqrtf(variance);
}

static inline void multiply_tile(const int16_t *cubes, const int16_t *panel, int32_t *out)
{
    Accumulator sums[ACCUMULATOR_COUNT];
    UNROLL(12)
    for (int i = 0; i < ACCUMULATOR_COUNT; i++)
        sums[i] = zero_accumulator();
    UNROLL(5)
    for (int v = 0; v < FA_CUBE_VOXELS; v += 2) {
        UNROLL(12)
        for (int i = 0; i < ACCUMULATOR_COUNT; i++)
            sums[i] = multiply_accumulate(sums[i], panel + v * FA_PANEL_WIDTH,
                                          cubes + i * FA_CUBE_VOXELS + v);
    }
    UNROLL(12)
    for (int i = 0; i < ACCUMULATOR_COUNT; i++)
        store_accumulator(sums[i], out + i * FA_PANEL_COUNT * FA_PANEL_WIDTH);
}

static void project_cubes(const uint8_t *pyramids, const int32_t *region_indices,
                          const int32_t *first_frames, ptrdiff_t cube_count, const int16_t *weights,
                          const float *scale, const float *offset, float *features,
                          float *feature_std)
{
    enum {
        BATCH_SIZE = 12
    }; /* a multiple of every ACCUMULATOR_COUNT; a batch and a panel fit in L1 */
    int16_t cubes[BATCH_SIZE * FA_CUBE_VOXELS] = {0};
    int32_t sums[BATCH_SIZE][FA_PANEL_COUNT * FA_PANEL_WIDTH];
    for (ptrdiff_t batch_start = 0; batch_start < cube_count; batch_start += BATCH_SIZE) {
        const int batch_length =
            cube_count - batch_start < BATCH_SIZE ? (int)(cube_count - batch_start) : BATCH_SIZE;
        gather_cubes(pyramids, region_indices + batch_start, first_frames + batch_start,
                     batch_length, cubes);
        for (int p = 0; p < FA_PANEL_COUNT; p++)
            for (int i = 0; i < batch_length; i += ACCUMULATOR_COUNT)
                multiply_tile(cubes + i * FA_CUBE_VOXELS,
                              weights + p * FA_CUBE_VOXELS * FA_PANEL_WIDTH,
                              (int32_t *)sums + (i * FA_PANEL_COUNT + p) * FA_PANEL_WIDTH);
        for (int i = 0; i < batch_length; i++)
            feature_std[batch_start + i] = standardize_features(
                sums[i], scale, offset, features + (batch_start + i) * FA_FEATURE_DIM);
    }
}

/* Returns ||Q'x||^2 for one panel of Q. Adding four rows at a time shortens the dependency
 * chain. */
static inline float compute_explained_energy(const float *restrict x, const float *restrict q)
{
    float coefficients[FA_PANEL_WIDTH] = {0};
    for (int d = 0; d < FA_FEATURE_DIM; d += 4, q += 4 * FA_PANEL_WIDTH) {
        NO_UNROLL
        for (int j = 0; j < FA_PANEL_WIDTH; j++)
            coefficients[j] +=
                (x[d] * q[j] + x[d + 1] * q[FA_PANEL_WIDTH + j]) +
                (x[d + 2] * q[2 * FA_PANEL_WIDTH + j] + x[d + 3] * q[3 * FA_PANEL_WIDTH + j]);
    }
    return compute_dot_product(coefficients, coefficients, FA_PANEL_WIDTH);
}

/* For orthonormal Q, the squared least-squares residual is ||x||^2 - ||Q'x||^2. */
static void match_combinations(const float *features, const int32_t *region_indices,
                               ptrdiff_t cube_count, const float *bases, int panel_count,
                               const int32_t *start_indices, float bound, int32_t *match_indices,
                               float *min_errors)
{
    for (ptrdiff_t i = 0; i < cube_count; i++) {
        const float *x = features + i * FA_FEATURE_DIM;
        const float energy = compute_dot_product(x, x, FA_FEATURE_DIM);
        match_indices[i] = -1, min_errors[i] = energy;
        for (ptrdiff_t k = start_indices[region_indices[i]];
             k < start_indices[region_indices[i] + 1] && match_indices[i] < 0; k++) {
            float error = energy;
            for (int p = 0; p < panel_count; p++)
                error -= compute_explained_energy(x, bases + (k * panel_count + p) *
                                                                 FA_FEATURE_DIM * FA_PANEL_WIDTH);
            min_errors[i] = error < min_errors[i] ? error : min_errors[i];
            if (error < bound)
                match_indices[i] = (int32_t)(k - start_indices[region_indices[i]]);
        }
    }
}

static inline float clamp(float value, float low, float high)
{
    value = low > value ? low : value;
    return high < value ? high : value;
}

#include "global_motion_tmpl.h"

#include "change_detection_tmpl.h"

#include "block_matching_tmpl.h"

const FaKernels KERNEL_TABLE = {ISA_NAME,
                                resize,
                                compute_region_differences,
                                gather_cubes,
                                project_cubes,
                                match_combinations,
                                estimate_global_motion,
                                estimate_flow};
