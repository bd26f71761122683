/* Mapping of bytes through a table, which compilers do not vectorize. */
#ifndef FASTAD_LOOKUP_TABLE_H
#define FASTAD_LOOKUP_TABLE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)
#define FA_LOOKUP_AVX2
#include <immintrin.h>

/* Maps whole vectors, and returns their byte count. A shuffle reads 16 entries, and gives 0 for a
 * negative index. So the XOR of the differences between consecutive rows of the table telescopes to
 * the row of the index. */
__attribute__((target("avx2"), unused)) static ptrdiff_t fa_apply_table_avx2(
    const uint8_t *values, const uint8_t *table, ptrdiff_t count, uint8_t *out)
{
    __m256i deltas[16], previous = _mm256_setzero_si256();
    for (int row = 0; row < 16; row++) {
        const __m256i entries =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table + 16 * row)));
        deltas[row] = row % 8 ? _mm256_xor_si256(entries, previous) : entries;
        previous = entries;
    }
    ptrdiff_t i = 0;
    for (; i + 32 <= count; i += 32) {
        const __m256i bytes = _mm256_loadu_si256((const __m256i *)(values + i));
        __m256i indexes = _mm256_and_si256(bytes, _mm256_set1_epi8(127));
        __m256i low = _mm256_setzero_si256(), high = low;
        for (int row = 0; row < 8; row++) {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(deltas[row], indexes));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(deltas[row + 8], indexes));
            indexes = _mm256_subs_epi8(indexes, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(out + i), _mm256_blendv_epi8(low, high, bytes));
    }
    return i;
}
#endif

/* Writes out[i] = table[values[i]], for a table of 256 entries. `out` may be `values`. */
static inline void fa_apply_table(const uint8_t *values, const uint8_t *table, ptrdiff_t count,
                                  uint8_t *out)
{
    ptrdiff_t i = 0;
#ifdef FA_LOOKUP_AVX2
    if (__builtin_cpu_supports("avx2"))
        i = fa_apply_table_avx2(values, table, count, out);
#endif
    for (; i < count; i++)
        out[i] = table[values[i]];
}

#endif
