/* compute_4_dot_products for AVX2 and AVX-512. A row of taps is too short for vectors over 128
 * bits. */
static inline __m128i compute_partial_dot(const int16_t *x, const int16_t *w, int length)
{
    __m128i sum = _mm_setzero_si128();
    for (int k = 0; k < length; k += 8)
        sum = _mm_add_epi32(sum, _mm_madd_epi16(_mm_loadu_si128((const __m128i *)(x + k)),
                                                _mm_loadu_si128((const __m128i *)(w + k))));
    return sum;
}

static inline void compute_4_dot_products(const int16_t *x, const int32_t *offsets,
                                          const int16_t *w, int length, int32_t *out)
{
    const __m128i a = compute_partial_dot(x + offsets[0], w, length),
                  b = compute_partial_dot(x + offsets[1], w + length, length);
    const __m128i c = compute_partial_dot(x + offsets[2], w + 2 * length, length),
                  d = compute_partial_dot(x + offsets[3], w + 3 * length, length);
    const __m128i ab = _mm_add_epi32(_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b));
    const __m128i cd = _mm_add_epi32(_mm_unpacklo_epi32(c, d), _mm_unpackhi_epi32(c, d));
    _mm_storeu_si128((__m128i *)out,
                     _mm_add_epi32(_mm_unpacklo_epi64(ab, cd), _mm_unpackhi_epi64(ab, cd)));
}
