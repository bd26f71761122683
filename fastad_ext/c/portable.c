/* Plain C primitives for any CPU, and the reference for those that kernels_tmpl.h requires. */
#include "compiler.h"

#define KERNEL_TABLE fa_portable
#define ISA_NAME "portable"
#define ACCUMULATOR_COUNT 2

typedef struct {
    int32_t lane[FA_PANEL_WIDTH];
} Accumulator;

static inline Accumulator zero_accumulator(void)
{
    return (Accumulator){{0}};
}

static inline Accumulator multiply_accumulate(Accumulator sums, const int16_t *w, const int16_t *x)
{
    NO_UNROLL
    for (int j = 0; j < FA_PANEL_WIDTH; j++)
        sums.lane[j] += w[2 * j] * x[0] + w[2 * j + 1] * x[1];
    return sums;
}

static inline void store_accumulator(Accumulator sums, int32_t *out)
{
    memcpy(out, sums.lane, sizeof sums.lane);
}

static inline void compute_4_dot_products(const int16_t *x, const int32_t *offsets,
                                          const int16_t *w, int length, int32_t *out)
{
    for (int i = 0; i < 4; i++) {
        int32_t sum = 0;
        for (int k = 0; k < length; k++)
            sum += x[offsets[i] + k] * w[i * length + k];
        out[i] = sum;
    }
}

#include "kernels_tmpl.h"
