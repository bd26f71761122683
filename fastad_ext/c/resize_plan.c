/* Fixed-point weights of an area resize, computed once per frame size. */
#include <stdlib.h>

#include "kernels.h"

/* Returns the total weight in output i of the inputs before j, scaled to `weight_sum`. Rounding the
 * cumulative weight instead of each weight makes an output's weights add up to `weight_sum`
 * exactly. */
static int compute_cumulative_weight(const FaResizeAxis *axis, int i, int j, int weight_sum)
{
    int64_t covered = (int64_t)j * axis->output_size - (int64_t)i * axis->input_size;
    covered = covered < 0 ? 0 : covered > axis->input_size ? axis->input_size : covered;
    return (int)((covered * weight_sum + axis->input_size / 2) / axis->input_size);
}

static int init_axis(FaResizeAxis *axis, int input_size, int output_size, int tap_multiple,
                     int weight_sum)
{
    if (input_size < 1 || output_size < 1)
        return 0;
    int max_span = 1;
    for (int i = 0; i < output_size; i++) {
        int span =
            ((i + 1) * input_size + output_size - 1) / output_size - i * input_size / output_size;
        max_span = span > max_span ? span : max_span;
    }
    axis->input_size = input_size;
    axis->output_size = output_size;
    axis->tap_count = (max_span + tap_multiple - 1) / tap_multiple * tap_multiple;
    axis->start_indices = calloc((size_t)output_size, sizeof *axis->start_indices);
    axis->weights = calloc((size_t)output_size * (size_t)axis->tap_count, sizeof *axis->weights);
    if (!axis->start_indices || !axis->weights)
        return 0;
    for (int i = 0; i < output_size; i++) {
        int start = axis->start_indices[i] = i * input_size / output_size;
        for (int k = 0; k < axis->tap_count; k++)
            axis->weights[i * axis->tap_count + k] =
                (int16_t)(compute_cumulative_weight(axis, i, start + k + 1, weight_sum) -
                          compute_cumulative_weight(axis, i, start + k, weight_sum));
    }
    return 1;
}

FaResizePlan *fa_create_resize_plan(int src_rows, int src_cols, int rows, int cols)
{
    FaResizePlan *plan = calloc(1, sizeof *plan);
    if (plan && init_axis(&plan->vertical, src_rows, rows, 2, 1 << 8) &&
        init_axis(&plan->horizontal, src_cols, cols, 8, 1 << 14) &&
        (plan->row_buffer =
             calloc((size_t)(src_cols + plan->horizontal.tap_count), sizeof *plan->row_buffer)))
        return plan;
    fa_free_resize_plan(plan);
    return NULL;
}

void fa_free_resize_plan(FaResizePlan *plan)
{
    if (!plan)
        return;
    free(plan->vertical.start_indices);
    free(plan->vertical.weights);
    free(plan->horizontal.start_indices);
    free(plan->horizontal.weights);
    free(plan->row_buffer);
    free(plan);
}
