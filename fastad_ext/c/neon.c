#include "compiler.h"

#ifdef FA_ARM
#include <arm_neon.h>

#define KERNEL_TABLE fa_neon
#define ISA_NAME "neon"
#define ACCUMULATOR_COUNT 4

typedef struct {
    int32x4_t vectors[4];
} Accumulator;

static inline Accumulator zero_accumulator(void)
{
    const int32x4_t zero = vdupq_n_s32(0);
    return (Accumulator){{zero, zero, zero, zero}};
}

static inline Accumulator multiply_accumulate(Accumulator sums, const int16_t *w, const int16_t *x)
{
    const int16x8x2_t a = vld2q_s16(w), b = vld2q_s16(w + 16); /* deinterleaved */
    UNROLL(4)
    for (int k = 0; k < 2; k++) {
        sums.vectors[0] = vmlal_n_s16(sums.vectors[0], vget_low_s16(a.val[k]), x[k]);
        sums.vectors[1] = vmlal_high_n_s16(sums.vectors[1], a.val[k], x[k]);
        sums.vectors[2] = vmlal_n_s16(sums.vectors[2], vget_low_s16(b.val[k]), x[k]);
        sums.vectors[3] = vmlal_high_n_s16(sums.vectors[3], b.val[k], x[k]);
    }
    return sums;
}

static inline void store_accumulator(Accumulator sums, int32_t *out)
{
    UNROLL(4)
    for (int j = 0; j < 4; j++)
        vst1q_s32(out + 4 * j, sums.vectors[j]);
}

static inline int32x4_t compute_partial_dot(const int16_t *x, const int16_t *w, int length)
{
    int32x4_t sum = vdupq_n_s32(0);
    for (int k = 0; k < length; k += 8) {
        const int16x8_t a = vld1q_s16(x + k), b = vld1q_s16(w + k);
        sum = vmlal_high_s16(vmlal_s16(sum, vget_low_s16(a), vget_low_s16(b)), a, b);
    }
    return sum;
}

static inline void compute_4_dot_products(const int16_t *x, const int32_t *offsets,
                                          const int16_t *w, int length, int32_t *out)
{
    const int32x4_t a = compute_partial_dot(x + offsets[0], w, length),
                    b = compute_partial_dot(x + offsets[1], w + length, length);
    const int32x4_t c = compute_partial_dot(x + offsets[2], w + 2 * length, length);
    const int32x4_t d = compute_partial_dot(x + offsets[3], w + 3 * length, length);
    vst1q_s32(out, vpaddq_s32(vpaddq_s32(a, b), vpaddq_s32(c, d)));
}

#include "kernels_tmpl.h"
#endif
