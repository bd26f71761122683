/* Runs the kernels of one ISA without Python, for ISAs that need emulation. Reads arrays from
 * standard input and writes results to standard output, in the order that runners.py defines.
 *
 * Usage: driver ROWS COLS STRIDE IS_LIMITED_RANGE FRAMES CUBES COMBINATIONS PANELS BOUND
 * With no arguments, it runs the motion kernels on five images and four global motions.
 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

#ifdef FA_EMULATED
#define KERNELS (&fa_avx512)
#else
#define KERNELS get_fastest_kernels()
static const FaKernels *get_fastest_kernels(void)
{
    const FaKernels *tables[FA_MAX_ISAS];
    return tables[fa_list_supported_isas(tables) - 1];
}
#endif

static void *read_stdin(size_t size)
{
    void *data = malloc(size);
    if (fread(data, 1, size, stdin) != size)
        exit(1);
    return data;
}

static int run_motion_kernels(void)
{
    enum {
        ROWS = 120,
        COLS = 160,
        CELL_COUNT = ROWS * COLS / (FA_CELL_SIZE * FA_CELL_SIZE)
    };
    enum {
        PADDED_SIZE = (ROWS + 2 * FA_PADDING) * (COLS + 2 * FA_PADDING)
    };
    const uint8_t *images[5];
    for (int i = 0; i < 5; i++)
        images[i] = read_stdin(ROWS * COLS);
    const FaGlobalMotion *global_motions = read_stdin(4 * sizeof(FaGlobalMotion));
    FaFlowScratch scratch = {calloc(FA_PLANE_COUNT, PADDED_SIZE), calloc(2 * PADDED_SIZE, 2),
                             calloc(FA_COST_BUFFER_LENGTH, 2), calloc(CELL_COUNT, 4)};
    static FaFlowVector flow[CELL_COUNT];
    uint8_t transient_counts[CELL_COUNT];
    FaGlobalMotion global_motion;
    KERNELS->estimate_global_motion(images[0], images[1], ROWS, COLS, scratch.planes,
                                    &global_motion);
    KERNELS->estimate_flow(images, global_motions, 2, 1, ROWS, COLS, &scratch, flow,
                           transient_counts);
    fwrite(&global_motion, sizeof global_motion, 1, stdout);
    fwrite(flow, sizeof flow, 1, stdout);
    fwrite(transient_counts, sizeof transient_counts, 1, stdout);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 10)
        return argc == 1 ? run_motion_kernels() : 2;
    const int rows = atoi(argv[1]), cols = atoi(argv[2]), stride = atoi(argv[3]);
    const int is_limited_range = atoi(argv[4]), frame_count = atoi(argv[5]),
              cube_count = atoi(argv[6]);
    const int combination_count = atoi(argv[7]), panel_count = atoi(argv[8]);
    const uint8_t *luma = read_stdin((size_t)rows * stride);
    const uint8_t *pyramids = read_stdin((size_t)frame_count * FA_PYRAMID_BYTES);
    const int32_t *region_indices = read_stdin(cube_count * 4),
                  *first_frames = read_stdin(cube_count * 4);
    const int16_t *weights = read_stdin(FA_PANEL_COUNT * FA_PANEL_WIDTH * FA_CUBE_VOXELS * 2);
    const float *scale = read_stdin(FA_FEATURE_DIM * 4), *offset = read_stdin(FA_FEATURE_DIM * 4);
    const float *bases =
        read_stdin((size_t)combination_count * panel_count * FA_FEATURE_DIM * FA_PANEL_WIDTH * 4);
    const int32_t *start_indices = read_stdin((FA_REGION_COUNT + 1) * 4);

    static uint8_t fine[120 * 160];
    uint16_t differences[FA_REGION_COUNT];
    int16_t *pixels = malloc(cube_count * FA_CUBE_VOXELS * 2);
    float *features = malloc(cube_count * FA_FEATURE_DIM * 4);
    int32_t *match_indices = malloc(cube_count * 4);
    float *feature_std = malloc(cube_count * 4), *min_errors = malloc(cube_count * 4);
    const FaKernels *kernels = KERNELS;
    kernels->resize(fa_create_resize_plan(rows, cols, 120, 160), luma, stride, is_limited_range,
                    fine);
    kernels->compute_region_differences(pyramids, pyramids + FA_PYRAMID_BYTES, differences);
    kernels->gather_cubes(pyramids, region_indices, first_frames, cube_count, pixels);
    kernels->project_cubes(pyramids, region_indices, first_frames, cube_count, weights, scale,
                           offset, features, feature_std);
    kernels->match_combinations(features, region_indices, cube_count, bases, panel_count,
                                start_indices, (float)atof(argv[9]), match_indices, min_errors);

    fputs(kernels->name, stderr);
    fwrite(fine, sizeof fine, 1, stdout);
    fwrite(differences, sizeof differences, 1, stdout);
    fwrite(pixels, FA_CUBE_VOXELS * 2, cube_count, stdout);
    fwrite(features, FA_FEATURE_DIM * 4, cube_count, stdout);
    fwrite(match_indices, 4, cube_count, stdout);
    fwrite(feature_std, 4, cube_count, stdout);
    fwrite(min_errors, 4, cube_count, stdout);
    return 0;
}
