#include "compiler.h"

#ifdef FA_X86
#ifndef FA_EMULATED
#include <immintrin.h>
#endif

#define KERNEL_TABLE fa_avx512
#define ISA_NAME "avx512"
#define ACCUMULATOR_COUNT 12
#define HAS_AVX2_INTRINSICS

BEGIN_TARGET("avx512f,avx512bw,avx512vl,avx512vnni")

typedef __m512i Accumulator;

static inline Accumulator zero_accumulator(void)
{
    return _mm512_setzero_si512();
}

static inline Accumulator multiply_accumulate(Accumulator sums, const int16_t *w, const int16_t *x)
{
    return _mm512_dpwssd_epi32(sums, _mm512_loadu_si512(w), _mm512_set1_epi32(load_pair(x)));
}

static inline void store_accumulator(Accumulator sums, int32_t *out)
{
    _mm512_storeu_si512(out, sums);
}

#include "x86_dot_tmpl.h"

#include "kernels_tmpl.h"

END_TARGET
#endif
