#include "compiler.h"

#ifdef FA_X86
#include <immintrin.h>

#define KERNEL_TABLE fa_avx2
#define ISA_NAME "avx2"
#define ACCUMULATOR_COUNT 4
#define HAS_AVX2_INTRINSICS

BEGIN_TARGET("avx2")

typedef struct {
    __m256i low, high;
} Accumulator;

static inline Accumulator zero_accumulator(void)
{
    return (Accumulator){_mm256_setzero_si256(), _mm256_setzero_si256()};
}

static inline Accumulator multiply_accumulate(Accumulator sums, const int16_t *w, const int16_t *x)
{
    const __m256i pair = _mm256_set1_epi32(load_pair(x));
    const __m256i low = _mm256_madd_epi16(pair, _mm256_loadu_si256((const __m256i *)w));
    const __m256i high = _mm256_madd_epi16(pair, _mm256_loadu_si256((const __m256i *)w + 1));
    return (Accumulator){_mm256_add_epi32(sums.low, low), _mm256_add_epi32(sums.high, high)};
}

static inline void store_accumulator(Accumulator sums, int32_t *out)
{
    _mm256_storeu_si256((__m256i *)out, sums.low);
    _mm256_storeu_si256((__m256i *)out + 1, sums.high);
}

#include "x86_dot_tmpl.h"

#include "kernels_tmpl.h"

END_TARGET
#endif
