/* Estimation of camera translation and illumination change between two frames.
 *
 * The result is the median of per-tile estimates, which makes it robust to moving objects.
 */
enum {
    TILE_ROWS = 14,
    TILE_COLS = 16,
    SEARCH_MARGIN = 4 /* pixels; bounds the search for a shift */
};

typedef struct {
    const uint8_t *before, *after;
    int cols, count;
    int offsets[FA_MAX_TILES]; /* of each tile's top-left pixel */
} TileSet;

/* Returns the upper median, or 0 if `count` is 0. `values` has FA_MAX_TILES initialized elements.
 * Ranking all pairs has no data-dependent branch, which makes it faster than quickselect. */
static float select_median(const float *restrict values, int count)
{
    int32_t ranks[FA_MAX_TILES] = {0};
    for (int i = 0; i < count; i++)
        for (int j = 0; j < FA_MAX_TILES; j++)
            ranks[j] += values[i] < values[j];
    int32_t best = -1; /* the rank in the high bits, and the index in the low byte */
    for (int j = 0; j < count; j++) {
        const int32_t key = ranks[j] <= count / 2 ? ranks[j] << 8 | j : -1;
        best = key > best ? key : best;
    }
    return count ? values[best & 255] : 0;
}

/* Returns the sum of absolute differences of two blocks of 16 columns. The compiler would reduce
 * the vector of partial sums after every row. */
static inline int compute_sad_16(const uint8_t *a, ptrdiff_t a_stride, const uint8_t *b,
                                 ptrdiff_t b_stride, int rows)
{
#ifdef HAS_AVX2_INTRINSICS
    __m128i sums = _mm_setzero_si128();
    for (int y = 0; y < rows; y++, a += a_stride, b += b_stride)
        sums = _mm_add_epi32(sums, _mm_sad_epu8(_mm_loadu_si128((const __m128i *)a),
                                                _mm_loadu_si128((const __m128i *)b)));
    return _mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_unpackhi_epi64(sums, sums)));
#else
    int sum = 0;
    for (int y = 0; y < rows; y++, a += a_stride, b += b_stride) {
        VECTORIZE_16
        for (int x = 0; x < 16; x++)
            sum += abs(a[x] - b[x]);
    }
    return sum;
#endif
}

/* Returns the mean absolute difference (MAD) of two tiles, sampling every second row. */
static inline float compute_tile_mad(const uint8_t *a, ptrdiff_t a_stride, const uint8_t *b,
                                     ptrdiff_t b_stride)
{
    const int sum = compute_sad_16(a, 2 * a_stride, b, 2 * b_stride, TILE_ROWS / 2);
    return (float)sum / (TILE_ROWS / 2 * TILE_COLS);
}

static inline float compute_tile_mean(const uint8_t *tile, int cols)
{
    static const uint8_t zeros[TILE_COLS];
    return compute_tile_mad(tile, cols, zeros, 0);
}

static inline float compute_tile_cost(const TileSet *tiles, int i, int dx, int dy)
{
    const int cols = tiles->cols, offset = tiles->offsets[i];
    return compute_tile_mad(tiles->before + offset, cols, tiles->after + offset + dy * cols + dx,
                            cols);
}

/* Masked pixels are 0. The static edge of a mask would bias the estimate toward zero motion. */
static inline int is_masked(const uint8_t *tile, int cols)
{
    const uint8_t *last_row = tile + (TILE_ROWS - 1) * cols;
    return !tile[0] || !tile[TILE_COLS - 1] || !last_row[0] || !last_row[TILE_COLS - 1];
}

/* Fits gain and offset as a resistant line: through the medians of the darker and the brighter half
 * of the tile means. */
static void fit_illumination(const TileSet *tiles, FaGlobalMotion *out)
{
    float means[FA_MAX_TILES], deltas[FA_MAX_TILES];
    float mean_buffer[FA_MAX_TILES] = {0}, delta_buffer[FA_MAX_TILES] = {0};
    for (int i = 0; i < tiles->count; i++) {
        mean_buffer[i] = means[i] =
            compute_tile_mean(tiles->before + tiles->offsets[i], tiles->cols);
        deltas[i] = compute_tile_mean(tiles->after + tiles->offsets[i], tiles->cols) - means[i];
    }
    const float median_level = select_median(mean_buffer, tiles->count);
    float half_means[2], half_deltas[2];
    for (int half = 0; half < 2; half++) {
        int half_count = 0;
        for (int i = 0; i < tiles->count; i++) {
            mean_buffer[half_count] = means[i], delta_buffer[half_count] = deltas[i];
            half_count += half ? means[i] >= median_level : means[i] <= median_level;
        }
        half_means[half] = select_median(mean_buffer, half_count),
        half_deltas[half] = select_median(delta_buffer, half_count);
    }
    /* Regularized: as `span` approaches 0, the fit tends to a pure gain with zero offset. */
    const float span = half_means[1] - half_means[0], mean = (half_means[0] + half_means[1]) / 2;
    const float mean_delta = (half_deltas[0] + half_deltas[1]) / 2;
    const float slope = ((half_deltas[1] - half_deltas[0]) * span + 64 * mean_delta / (mean + 1)) /
                        (span * span + 64);
    out->gain = 1 + clamp(slope, -0.75f, 3);
    out->offset = mean_delta - (out->gain - 1) * mean;
}

/* Applies the gain and the offset of `global_motion` to `count` pixels. Returns `dst`, or `src` if
 * every level would change by less than 1. */
static const uint8_t *apply_gain(const uint8_t *restrict src, int count,
                                 const FaGlobalMotion *global_motion, uint8_t *restrict dst)
{
    const int32_t gain_q8 = (int32_t)(256 * global_motion->gain + 0.5f),
                  offset_q8 = (int32_t)(256 * global_motion->offset) + 128;
    if (abs(255 * (gain_q8 - 256) + offset_q8 - 128) < 256 && abs(offset_q8 - 128) < 256)
        return src;
    /* (src * gain_q8 + offset_q8) >> 8, from integer and fractional parts that each fit 16 bits. */
    const uint16_t gain_frac = gain_q8 & 255, offset_frac = offset_q8 & 255;
    const int16_t gain_int = (int16_t)(gain_q8 >> 8),
                  offset_int = (int16_t)clamp((float)(offset_q8 >> 8), -9e3f, 9e3f);
    for (int i = 0; i < count; i++) {
        const int16_t fraction = (int16_t)((uint16_t)(src[i] * gain_frac + offset_frac) >> 8);
        const int16_t level = (int16_t)(src[i] * gain_int + offset_int + fraction);
        const int16_t nonnegative = level < 0 ? 0 : level;
        dst[i] = (uint8_t)(nonnegative > 255 ? 255 : nonnegative);
    }
    return dst;
}

/* Returns the subpixel offset of the minimum from `middle`, by equiangular (V-shaped) line
 * fitting. */
static inline float interpolate_minimum(float left, float middle, float right)
{
    const float slope = (left > right ? left : right) - middle;
    return slope > 0 ? clamp((left - right) / (2 * slope), -1, 1) : 0;
}

/* Writes (dx, dy) plus the median subpixel correction of the tiles, and their median cost as the
 * noise. Returns whether (dx, dy) is a clear minimum for at least a third of the textured tiles. */
static int refine_shift(const TileSet *tiles, int dx, int dy, FaGlobalMotion *out)
{
    float x_shifts[FA_MAX_TILES] = {0}, y_shifts[FA_MAX_TILES] = {0}, costs[FA_MAX_TILES] = {0};
    int x_count = 0, y_count = 0, textured_count = 0, converged_count = 0;
    for (int i = 0; i < tiles->count; i++) {
        const float cost = costs[i] = compute_tile_cost(tiles, i, dx, dy);
        const float left = compute_tile_cost(tiles, i, dx - 1, dy),
                    right = compute_tile_cost(tiles, i, dx + 1, dy);
        const float up = compute_tile_cost(tiles, i, dx, dy - 1),
                    down = compute_tile_cost(tiles, i, dx, dy + 1);
        x_shifts[x_count] = interpolate_minimum(left, cost, right);
        y_shifts[y_count] = interpolate_minimum(up, cost, down);
        x_count += left + right > 2 * cost + 1, y_count += up + down > 2 * cost + 1;
        textured_count += left + right + up + down > 8;
        converged_count += (left + right + up + down > 8) & (8 * cost < left + right + up + down);
    }
    /* Over 1/6 of the tiles must contribute, because fewer may all lie on one moving object. */
    out->dx = (float)dx + (6 * x_count > tiles->count ? select_median(x_shifts, x_count) : 0);
    out->dy = (float)dy + (6 * y_count > tiles->count ? select_median(y_shifts, y_count) : 0);
    out->noise = select_median(costs, tiles->count);
    return 3 * converged_count >= textured_count;
}

/* Exhaustive search for the integer shift of minimum total cost. Writes (0, 0) unless that shift
 * improves at least a quarter of the tiles, and at least twice as many as it worsens. */
static void search_shift(const TileSet *tiles, int *dx, int *dy)
{
    float min_cost = INFINITY;
    for (int y = -SEARCH_MARGIN + 1; y < SEARCH_MARGIN; y++)
        for (int x = -SEARCH_MARGIN + 1; x < SEARCH_MARGIN; x++) {
            float total_cost = 0;
            for (int i = 0; i < tiles->count; i++)
                total_cost += compute_tile_cost(tiles, i, x, y);
            if (total_cost < min_cost)
                min_cost = total_cost, *dx = x, *dy = y;
        }
    int improved_count = 0, worsened_count = 0;
    for (int i = 0; i < tiles->count; i++) {
        const float improvement =
            compute_tile_cost(tiles, i, 0, 0) - compute_tile_cost(tiles, i, *dx, *dy);
        improved_count += improvement > 0.5f, worsened_count += improvement < -0.5f;
    }
    if (4 * improved_count < tiles->count || improved_count < 2 * worsened_count)
        *dx = *dy = 0;
}

static void estimate_global_motion(const uint8_t *before, const uint8_t *after, int rows, int cols,
                                   uint8_t *scratch, FaGlobalMotion *out)
{
    TileSet tiles = {before, after, cols, 0, {0}};
    for (int y = 0; y < 8; y++)
        for (int x = 0; x < FA_MAX_TILES / 8; x++) {
            const int offset =
                (SEARCH_MARGIN + y * (rows - 2 * SEARCH_MARGIN - TILE_ROWS) / 7) * cols +
                SEARCH_MARGIN + x * (cols - 2 * SEARCH_MARGIN - TILE_COLS) / (FA_MAX_TILES / 8 - 1);
            if (!is_masked(before + offset, cols) || !is_masked(after + offset, cols))
                tiles.offsets[tiles.count++] = offset;
        }
    fit_illumination(&tiles, out);
    tiles.before = apply_gain(before, rows * cols, out, scratch);
    if (!refine_shift(&tiles, 0, 0, out)) {
        int dx = 0, dy = 0;
        search_shift(&tiles, &dx, &dy);
        if (dx || dy)
            refine_shift(&tiles, dx, dy, out);
    }
}
