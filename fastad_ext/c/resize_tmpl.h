/* Area resize, as a vertical and a horizontal pass over each output row. Part of kernels_tmpl.h. */

/* Vertical pass of the resize. Stores 256 * luma - 32768, which fits the signed multiply-add. */
static inline void blend_rows(const FaResizeAxis *vertical, int row, const uint8_t *src,
                              ptrdiff_t stride, int cols, uint16_t *restrict row_buffer)
{
    const int16_t *weights = vertical->weights + row * vertical->tap_count;
    for (int k = 0; k < vertical->tap_count; k += 2) {
        const uint16_t weight_a = (uint16_t)weights[k], weight_b = (uint16_t)weights[k + 1];
        if (k && !weight_a && !weight_b)
            continue;
        /* A tap of weight zero may lie outside the image, so it reads the first row instead. */
        const uint8_t *restrict a =
            src + (vertical->start_indices[row] + (weight_a ? k : 0)) * stride;
        const uint8_t *restrict b =
            src + (vertical->start_indices[row] + (weight_b ? k + 1 : 0)) * stride;
        if (k == 0)
            for (int x = 0; x < cols; x++)
                row_buffer[x] = (uint16_t)(0x8000 + a[x] * weight_a + b[x] * weight_b);
        else
            for (int x = 0; x < cols; x++)
                row_buffer[x] = (uint16_t)(row_buffer[x] + a[x] * weight_a + b[x] * weight_b);
    }
}

#ifdef HAS_AVX2_INTRINSICS
enum { MAX_REGISTER_TAPS = 32 };

/* Like blend_rows, but keeps the sums in registers. Returns 0 if it does not support the sizes. */
static inline int blend_rows_in_registers(const FaResizeAxis *vertical, int row, const uint8_t *src,
                                          ptrdiff_t stride, int cols, int16_t *row_buffer)
{
    const int16_t *weights = vertical->weights + row * vertical->tap_count;
    const uint8_t *tap_rows[MAX_REGISTER_TAPS];
    __m256i weight_pairs[MAX_REGISTER_TAPS / 2];
    int tap_count = 0;
    if (cols < 32 || vertical->tap_count > MAX_REGISTER_TAPS)
        return 0;
    for (int k = 0; k < vertical->tap_count; k += 2) {
        const int weight_a = weights[k], weight_b = weights[k + 1];
        if (weight_a > 255 || weight_b > 255)
            return 0;
        if (!weight_a && !weight_b)
            continue;
        weight_pairs[tap_count / 2] = _mm256_set1_epi16((int16_t)(weight_a | weight_b << 8));
        tap_rows[tap_count++] = src + (vertical->start_indices[row] + (weight_a ? k : 0)) * stride;
        tap_rows[tap_count++] =
            src + (vertical->start_indices[row] + (weight_b ? k + 1 : 0)) * stride;
    }
    /* The weights add up to 256, so pixels centered on 128 give the bias, and cannot saturate. */
    const __m256i sign_bits = _mm256_set1_epi8(-128);
    /* The hardware prefetcher does not follow several short rows, so the next ones are requested. */
    const uintptr_t lookahead = (uintptr_t)(vertical->input_size / vertical->output_size * stride);
    for (int next_x = 0; next_x < cols; next_x += 32) {
        const int x = next_x < cols - 32 ? next_x : cols - 32;
        __m256i low = _mm256_setzero_si256(), high = low;
        NO_UNROLL
        for (int k = 0; k < tap_count; k += 2) {
            const __m256i a =
                _mm256_xor_si256(_mm256_loadu_si256((const __m256i *)(tap_rows[k] + x)), sign_bits);
            const __m256i b = _mm256_xor_si256(
                _mm256_loadu_si256((const __m256i *)(tap_rows[k + 1] + x)), sign_bits);
            _mm_prefetch((const char *)((uintptr_t)(tap_rows[k] + x) + lookahead), _MM_HINT_T0);
            _mm_prefetch((const char *)((uintptr_t)(tap_rows[k + 1] + x) + lookahead), _MM_HINT_T0);
            const __m256i pair = weight_pairs[k / 2];
            low = _mm256_add_epi16(low, _mm256_maddubs_epi16(pair, _mm256_unpacklo_epi8(a, b)));
            high = _mm256_add_epi16(high, _mm256_maddubs_epi16(pair, _mm256_unpackhi_epi8(a, b)));
        }
        __m256i *out = (__m256i *)(row_buffer + x);
        _mm256_storeu_si256(out, _mm256_permute2x128_si256(low, high, 0x20));
        _mm256_storeu_si256(out + 1, _mm256_permute2x128_si256(low, high, 0x31));
    }
    return 1;
}

/* Returns the sums of adjacent pairs among the 16 int32 values of `a` and `b`, in order. */
static inline __m256i add_adjacent(__m256i a, __m256i b)
{
    const __m256 left = _mm256_castsi256_ps(a), right = _mm256_castsi256_ps(b);
    const __m256i evens = _mm256_castps_si256(_mm256_shuffle_ps(left, right, 0x88));
    const __m256i odds = _mm256_castps_si256(_mm256_shuffle_ps(left, right, 0xDD));
    return _mm256_permute4x64_epi64(_mm256_add_epi32(evens, odds), 0xD8);
}

/* Horizontal pass for an input that is exactly `ratio` (2, 4 or 8) times as wide as the output,
 * whose width is a multiple of 8. All weights are then equal. */
static inline void sum_columns(const int16_t *row_buffer, int ratio, int output_size, int32_t *sums)
{
    const __m256i weight = _mm256_set1_epi16((int16_t)((1 << 14) / ratio));
    for (int x = 0; x < output_size; x += 8) {
        const __m256i *in = (const __m256i *)(row_buffer + x * ratio);
#define SUM_PAIRS(index) _mm256_madd_epi16(_mm256_loadu_si256(in + (index)), weight)
        __m256i sum = SUM_PAIRS(0);
        if (ratio >= 4)
            sum = add_adjacent(sum, SUM_PAIRS(1));
        if (ratio == 8)
            sum = add_adjacent(sum, add_adjacent(SUM_PAIRS(2), SUM_PAIRS(3)));
        _mm256_storeu_si256((__m256i *)(sums + x), sum);
    }
}
#endif

/* Horizontal pass of the resize. `sums` has 14 more fractional bits than `row_buffer`. */
static inline void blend_columns(const FaResizeAxis *horizontal, const int16_t *row_buffer,
                                 int32_t *restrict sums)
{
    const int output_size = horizontal->output_size, tap_count = horizontal->tap_count;
    const int32_t *start_indices = horizontal->start_indices;
    const int16_t *weights = horizontal->weights;
#ifdef HAS_AVX2_INTRINSICS
#define TRY_RATIO(ratio)                                                         \
    if (output_size % 8 == 0 && horizontal->input_size == ratio * output_size) { \
        sum_columns(row_buffer, ratio, output_size, sums);                       \
        return;                                                                  \
    }
    TRY_RATIO(2) TRY_RATIO(4) TRY_RATIO(8)
#endif
    if (tap_count == 8) /* the common cases, specialized for a constant length */
        for (int x = 0; x < output_size; x += 4)
            compute_4_dot_products(row_buffer, start_indices + x, weights + x * 8, 8, sums + x);
    else if (tap_count == 16)
        for (int x = 0; x < output_size; x += 4)
            compute_4_dot_products(row_buffer, start_indices + x, weights + x * 16, 16, sums + x);
    else
        for (int x = 0; x < output_size; x += 4)
            compute_4_dot_products(row_buffer, start_indices + x, weights + x * tap_count,
                                   tap_count, sums + x);
}

/* Converts `count` sums of the horizontal pass to gray levels. */
static inline void convert_sums(const int32_t *restrict sums, int count, int is_limited_range,
                                uint8_t *restrict dst)
{
    const int32_t black_level = is_limited_range ? 16 << 8 : 0;
    const int32_t gain = is_limited_range ? (255 << 14) / 219 : 1 << 14;
    const int32_t bias = (0x8000 - black_level) * gain + (1 << 21);
    int x = 0;
#ifdef HAS_AVX2_INTRINSICS
    /* sums >> 14 fits in int16, and the high half of each gain is 0. */
    const __m256i gains = _mm256_set1_epi32(gain), biases = _mm256_set1_epi32(bias);
#define LOAD_SUMS(index) \
    _mm256_srai_epi32(_mm256_loadu_si256((const __m256i *)(sums + x) + index), 14)
#define LEVELS(index) \
    _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(LOAD_SUMS(index), gains), biases), 22)
    for (; x + 32 <= count; x += 32) {
        const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(LEVELS(0), LEVELS(1)),
                                                  _mm256_packs_epi32(LEVELS(2), LEVELS(3)));
        const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        _mm256_storeu_si256((__m256i *)(dst + x), _mm256_permutevar8x32_epi32(bytes, order));
    }
#endif
    for (; x < count; x++) {
        const int32_t level = ((sums[x] >> 14) * gain + bias) >> 22;
        dst[x] = (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
    }
}

static void resize(FaResizePlan *plan, const uint8_t *src, ptrdiff_t stride, int is_limited_range,
                   uint8_t *dst)
{
    const FaResizeAxis vertical = plan->vertical, horizontal = plan->horizontal;
    int32_t sums[MAX_PYRAMID_COLS];
    for (int row = 0; row < vertical.output_size; row++, dst += horizontal.output_size) {
#ifdef HAS_AVX2_INTRINSICS
        if (!blend_rows_in_registers(&vertical, row, src, stride, horizontal.input_size,
                                     plan->row_buffer))
#endif
            blend_rows(&vertical, row, src, stride, horizontal.input_size,
                       (uint16_t *)plan->row_buffer);
        blend_columns(&horizontal, plan->row_buffer, sums);
        convert_sums(sums, horizontal.output_size, is_limited_range, dst);
    }
}
