/* Optical flow by symmetric block matching of changed pixels.
 *
 * For a displacement d, the cost of pixel p is
 * |before(p - d) - current(p)| + |after(p + d) - current(p)|.
 * Requiring both terms rejects most spurious matches, and all step changes. The costs of a cell are
 * computed once, and shared by the nine blocks of 3x3 cells that contain it.
 */
enum {
    SEARCH_SIDE = 16, /* shifts range from -8 to 7 pixels */
    SHIFT_COUNT = SEARCH_SIDE * SEARCH_SIDE,
    ZERO_SHIFT_INDEX = 8 * SEARCH_SIDE + 8,
    MIN_CHANGED_PER_CELL = 4 /* a cell with fewer changed pixels is skipped */
};

/* Padded int16 copies of a triplet's `before`, rotated by 180 degrees, and `after`, so that one row
 * of shifts is a contiguous vector in both. Rows are converted on demand, from the top. */
typedef struct {
    int16_t *before_reversed, *after;
    int next_row; /* the first padded row that has been neither converted nor skipped */
} WideImages;

static inline void widen_row(const uint8_t *restrict before, const uint8_t *restrict after,
                             int cols, int16_t *restrict before_reversed,
                             int16_t *restrict after_wide)
{
    for (int x = 0; x < FA_PADDING; x++) {
        before_reversed[x] = before[cols - 1], before_reversed[FA_PADDING + cols + x] = before[0];
        after_wide[x] = after[0], after_wide[FA_PADDING + cols + x] = after[cols - 1];
    }
    for (ptrdiff_t x = 0; x < cols; x++) {
        before_reversed[FA_PADDING + x] = before[cols - 1 - x];
        after_wide[FA_PADDING + x] = after[x];
    }
}

/* Converts the rows that the blocks centered on cell row `row` read. */
static void widen_rows(const ImageTriplet *triplet, int row, WideImages *wide)
{
    const int rows = triplet->rows, cols = triplet->cols, stride = cols + 2 * FA_PADDING;
    const int padded_rows = rows + 2 * FA_PADDING, start = (row - 1) * FA_CELL_SIZE;
    const int stop = (row + 2) * FA_CELL_SIZE + 2 * FA_PADDING;
    int y = start > wide->next_row ? start : wide->next_row;
    for (; y < stop && y < padded_rows; y++) {
        const int source_row =
            y < FA_PADDING ? 0 : y < rows + FA_PADDING ? y - FA_PADDING : rows - 1;
        widen_row(triplet->before + source_row * cols, triplet->after + source_row * cols, cols,
                  wide->before_reversed + (padded_rows - 1 - y) * stride, wide->after + y * stride);
    }
    wide->next_row = y;
}

/* Writes the costs of `count` pixels plus `base_costs`. `count` is a constant after inlining. */
static inline void sum_pixel_costs(const int16_t *a, const int16_t *b, ptrdiff_t stride,
                                   const int *offsets, const int16_t *pixels, int count,
                                   const uint16_t *restrict base_costs, uint16_t *restrict costs)
{
    NO_UNROLL
    for (int y = 0; y < SHIFT_COUNT; y += SEARCH_SIDE, a += stride, b += stride) {
        VECTORIZE_16
        for (ptrdiff_t x = 0; x < SEARCH_SIDE; x++) {
            uint16_t sum = base_costs[y + x];
            UNROLL(4)
            for (int i = 0; i < count; i++) {
                const int16_t p = (int16_t)(a[x - offsets[i]] - pixels[i]);
                const int16_t q = (int16_t)(b[x + offsets[i]] - pixels[i]);
                sum = (uint16_t)(sum + (int16_t)abs(p) + (int16_t)abs(q));
            }
            costs[y + x] = sum;
        }
    }
}

static const uint16_t ZERO_COSTS[SHIFT_COUNT];

/* Sums the cost of each shift over a cell's changed pixels, subsampled in a checkerboard
 * pattern. */
static void compute_cell_costs(const ImageTriplet *triplet, const WideImages *wide, int row,
                               int col, uint16_t *restrict costs)
{
    const int stride = triplet->cols + 2 * FA_PADDING;
    int offsets[FA_CELL_SIZE * FA_CELL_SIZE / 2], count = 0;
    int16_t pixels[FA_CELL_SIZE * FA_CELL_SIZE / 2];
    for (int i = 0; i < FA_CELL_SIZE * FA_CELL_SIZE / 2; i++) {
        const int y = row * FA_CELL_SIZE + i / 2;
        const int x = col * FA_CELL_SIZE + i % 2 * 2 + (~(i / 2) & 1);
        offsets[count] = y * stride + x, pixels[count] = triplet->current[y * triplet->cols + x];
        count += triplet->changed[y * triplet->changed_stride + x] != 0;
    }
    /* The position of pixel 0 at the first shift. */
    const int16_t *a = wide->before_reversed + triplet->rows * stride - 2 * FA_PADDING - 1;
    const int16_t *b = wide->after;
    uint16_t partial_costs[SHIFT_COUNT];
    const uint16_t *base_costs = ZERO_COSTS;
    if (count > 4) {
        count -= 4;
        sum_pixel_costs(a, b, stride, offsets + count, pixels + count, 4, ZERO_COSTS,
                        partial_costs);
        base_costs = partial_costs;
    }
    if (count == 4)
        sum_pixel_costs(a, b, stride, offsets, pixels, 4, base_costs, costs);
    else if (count == 3)
        sum_pixel_costs(a, b, stride, offsets, pixels, 3, base_costs, costs);
    else if (count == 2)
        sum_pixel_costs(a, b, stride, offsets, pixels, 2, base_costs, costs);
    else if (count == 1)
        sum_pixel_costs(a, b, stride, offsets, pixels, 1, base_costs, costs);
    else
        memset(costs, 0, SHIFT_COUNT * sizeof *costs);
}

/* Sums 3x3 cells with the separable kernel [1, 2, 1]. The maximum, 16 * 8 pixels * 2 images * 255,
 * fits uint16. */
static inline void aggregate_block_costs(const uint16_t *const cell_costs[9],
                                         uint16_t *restrict costs)
{
    const uint16_t *a = cell_costs[0], *b = cell_costs[1], *c = cell_costs[2], *d = cell_costs[3],
                   *e = cell_costs[4];
    const uint16_t *f = cell_costs[5], *g = cell_costs[6], *h = cell_costs[7], *k = cell_costs[8];
    for (int i = 0; i < SHIFT_COUNT; i++)
        costs[i] =
            (uint16_t)(a[i] + c[i] + g[i] + k[i] + 2 * (b[i] + d[i] + f[i] + h[i] + 2 * e[i]));
}

static inline uint16_t find_minimum(const uint16_t *costs)
{
    uint16_t min_cost = UINT16_MAX;
    for (int i = 0; i < SHIFT_COUNT; i++)
        min_cost = costs[i] < min_cost ? costs[i] : min_cost;
    return min_cost;
}

/* Returns the subpixel shift of minimum cost, with a confidence in [0, 1] from ratio tests against
 * the zero shift and against the best non-adjacent shift. Modifies `costs`. */
static inline FaFlowVector find_best_shift(uint16_t *restrict costs)
{
    const uint16_t min_cost = find_minimum(costs), zero_shift_cost = costs[ZERO_SHIFT_INDEX];
    if (min_cost == zero_shift_cost)
        return (FaFlowVector){0, 0, 0};
    const float motion_confidence = clamp((0.9f - (float)min_cost / zero_shift_cost) / 0.3f, 0, 1);
    if (motion_confidence == 0)
        return (FaFlowVector){0, 0, 0};
    uint16_t min_indices[SHIFT_COUNT];
    for (int i = 0; i < SHIFT_COUNT; i++)
        min_indices[i] = costs[i] == min_cost ? (uint16_t)i : UINT16_MAX;
    const int best = find_minimum(min_indices), x = best % SEARCH_SIDE, y = best / SEARCH_SIDE;
    if (x < 1 || y < 1 || x == SEARCH_SIDE - 1 || y == SEARCH_SIDE - 1)
        return (FaFlowVector){0, 0, 0}; /* the minimum may lie outside the range */
    const float dx =
        (float)(x - 8) + interpolate_minimum(costs[best - 1], min_cost, costs[best + 1]);
    const float dy = (float)(y - 8) + interpolate_minimum(costs[best - SEARCH_SIDE], min_cost,
                                                          costs[best + SEARCH_SIDE]);
    for (int i = best - SEARCH_SIDE; i <= best + SEARCH_SIDE; i += SEARCH_SIDE)
        costs[i - 1] = costs[i] = costs[i + 1] = UINT16_MAX;
    const float uniqueness =
        clamp((0.9f - (float)(min_cost + 2) / (find_minimum(costs) + 2)) / 0.2f, 0, 1);
    return (FaFlowVector){dx, dy, motion_confidence * uniqueness};
}

/* Parameters of one block-matching pass over an image. */
typedef struct {
    int scale;            /* downsampling factor of the searched image */
    int min_changed;      /* minimum weighted count of changed pixels per block, of 256 */
    float velocity_scale; /* output cells per frame for a shift of one pixel */
    float min_shift;      /* in pixels; earlier passes cover shorter shifts */
} SearchConfig;

/* The cells of one image, with a border of one empty cell. */
enum {
    MAX_GRID_SIZE = (MAX_CELLS_PER_SIDE + 2) * (MAX_CELLS_PER_SIDE + 2)
};
typedef struct {
    int stride;
    uint8_t counts[MAX_GRID_SIZE];       /* of changed pixels */
    uint8_t is_candidate[MAX_GRID_SIZE]; /* for a search of its block */
    uint8_t lacks_costs[MAX_GRID_SIZE];  /* they are needed, but have not been computed */
    uint16_t *costs;                     /* a ring buffer of three rows */
} CellGrid;

/* Returns the changed pixels of the 3x3 cells around `counts`, weighted by [1, 2, 1]. */
static inline int16_t count_block_changes(const uint8_t *counts, ptrdiff_t stride)
{
    const uint8_t left = (uint8_t)(counts[-stride - 1] + 2 * counts[-1] + counts[stride - 1]);
    const uint8_t center = (uint8_t)(counts[-stride] + 2 * counts[0] + counts[stride]);
    const uint8_t right = (uint8_t)(counts[-stride + 1] + 2 * counts[1] + counts[stride + 1]);
    return (int16_t)(left + 2 * center + right);
}

/* Fills `grid`, whose rows are processed as one long row. `column_counts` is scratch. */
static void find_candidates(const ImageTriplet *triplet, int16_t min_changed,
                            uint8_t *restrict column_counts, CellGrid *restrict grid)
{
    const ptrdiff_t rows = triplet->rows / FA_CELL_SIZE, stride = grid->stride;
    const ptrdiff_t size = (rows + 2) * stride;
    memset(column_counts, 0, (size_t)size * FA_CELL_SIZE);
    for (ptrdiff_t row = 0; row < rows; row++)
        count_flags_per_column(triplet->changed + row * FA_CELL_SIZE * triplet->changed_stride,
                               triplet->cols, triplet->changed_stride,
                               column_counts + ((row + 1) * stride + 1) * FA_CELL_SIZE);
    for (ptrdiff_t i = 0; i < size; i++) {
        grid->counts[i] = sum_cell_columns(column_counts, i);
        grid->lacks_costs[i] = grid->counts[i] >= MIN_CHANGED_PER_CELL;
    }
    for (ptrdiff_t i = stride + 1; i < size - stride - 1; i++)
        grid->is_candidate[i] =
            grid->lacks_costs[i] & (count_block_changes(grid->counts + i, stride) >= min_changed);
}

/* Writes the indices of the nonzero `flags`, and returns their count. */
static inline int list_flags(const uint8_t *flags, int length, int *restrict indices)
{
    int count = 0;
    for (int start = 0; start < length; start += 8) {
        uint64_t word = 1;
        if (start + 8 <= length)
            memcpy(&word, flags + start, sizeof word);
        for (int i = start; word && i < start + 8 && i < length; i++)
            indices[count] = i, count += flags[i];
    }
    return count;
}

/* Tests whether the 8x8 pixels around a cell include changes from both `before` and `after`. */
static inline int differs_from_both(const ImageTriplet *triplet, int row, int col)
{
    const int stride = triplet->changed_stride;
    const uint8_t *top_left =
        triplet->changed + (row * FA_CELL_SIZE - 2) * stride + col * FA_CELL_SIZE - 2;
    uint64_t flags = 0, row_flags;
    for (int y = 0; y < 8; y++) {
        memcpy(&row_flags, top_left + y * stride, sizeof row_flags);
        flags |= row_flags;
    }
    return (flags & 0x0101010101010101) && (flags & 0x0202020202020202);
}

static inline FaFlowVector match_block(CellGrid *grid, const ImageTriplet *triplet,
                                       const WideImages *wide, int row, int col)
{
    const int stride = grid->stride, top_left = row * stride + col;
    uint16_t *row_costs[3];
    for (int y = 0; y < 3; y++)
        row_costs[y] = grid->costs + ((row + y) % 3 * stride + col) * SHIFT_COUNT;
    const uint16_t *cell_costs[9];
    unsigned missing_mask = 0;
    for (int i = 0; i < 9; i++) {
        const int cell = top_left + i / 3 * stride + i % 3;
        const uint16_t *choices[2] = {ZERO_COSTS, row_costs[i / 3] + i % 3 * SHIFT_COUNT};
        cell_costs[i] = choices[grid->counts[cell] >= MIN_CHANGED_PER_CELL];
        missing_mask |= (unsigned)grid->lacks_costs[cell] << i;
    }
    for (; missing_mask; missing_mask &= missing_mask - 1) {
        const int i = count_trailing_zeros(missing_mask), y = i / 3, x = i % 3;
        compute_cell_costs(triplet, wide, row + y - 1, col + x - 1, row_costs[y] + x * SHIFT_COUNT);
        grid->lacks_costs[top_left + y * stride + x] = 0;
    }
    uint16_t costs[SHIFT_COUNT];
    aggregate_block_costs(cell_costs, costs);
    return find_best_shift(costs);
}

/* Runs one pass, and updates `flow` where it finds a more confident match. At this stage a weight
 * is only the match confidence. Returns the number of searched blocks without a confident match. */
static int match_image(const ImageTriplet *triplet, SearchConfig config, FaFlowScratch *scratch,
                       FaFlowVector *flow)
{
    const int rows = triplet->rows / FA_CELL_SIZE, cols = triplet->cols / FA_CELL_SIZE,
              scale = config.scale;
    CellGrid grid;
    grid.stride = cols + 2;
    grid.costs = scratch->cost_buffer + (-(uintptr_t)scratch->cost_buffer & 63) / sizeof(uint16_t);
    find_candidates(triplet, (int16_t)config.min_changed, (uint8_t *)scratch->wide_planes, &grid);
    const int padded_size = (triplet->rows + 2 * FA_PADDING) * (triplet->cols + 2 * FA_PADDING);
    WideImages wide = {scratch->wide_planes, scratch->wide_planes + padded_size, 0};
    int unmatched_count = 0;
    for (int row = 0; row < rows; row++) {
        const int row_start = (row + 1) * grid.stride + 1;
        int candidate_cols[MAX_CELLS_PER_SIDE], is_widened = 0;
        const int candidate_count = list_flags(grid.is_candidate + row_start, cols, candidate_cols);
        for (int k = 0; k < candidate_count; k++) {
            const int col = candidate_cols[k], first_cell = (row * cols * scale + col) * scale;
            if (flow[first_cell].weight +
                    flow[first_cell + (scale - 1) * (cols * scale + 1)].weight >
                0.5f)
                continue;
            if (!differs_from_both(triplet, row, col))
                continue;
            if (!is_widened++)
                widen_rows(triplet, row, &wide);
            const FaFlowVector candidate = match_block(&grid, triplet, &wide, row, col);
            unmatched_count += candidate.weight <= 0.25f;
            if (candidate.dx * candidate.dx + candidate.dy * candidate.dy <
                config.min_shift * config.min_shift)
                continue;
            const int changed_count =
                count_block_changes(grid.counts + row_start + col, grid.stride);
            for (int y = 0; y < scale; y++)
                for (int i = first_cell + y * cols * scale, x = 0; x < scale; x++, i++)
                    if (candidate.weight > flow[i].weight) {
                        flow[i] = candidate;
                        flow[i].dx *= config.velocity_scale, flow[i].dy *= config.velocity_scale;
                        scratch->changed_fraction[i] = (float)changed_count / 256;
                    }
        }
    }
    return unmatched_count;
}

static void downsample_image(const uint8_t *restrict src, int rows, int cols, uint8_t *restrict dst)
{
    for (int y = 0; y < rows / 2; y++, dst += cols / 2) {
        const uint8_t *a = src + 2 * y * cols, *b = a + cols;
        for (ptrdiff_t x = 0; x < cols / 2; x++)
            dst[x] = (uint8_t)((uint16_t)(sum_pair(a + 2 * x) + sum_pair(b + 2 * x) + 2) >> 2);
    }
}

/* An output flag is set if both pixels on a diagonal of its 2x2 source block have it. */
static void downsample_flags(const uint8_t *restrict src, int rows, int cols, int stride,
                             uint8_t *restrict dst)
{
    for (int y = 0; y < rows / 2; y++) {
        const uint8_t *a = src + 2 * y * stride, *b = a + stride;
        for (int x = 0; x < cols / 2; x++)
            dst[y * stride + x] = (a[2 * x] & b[2 * x + 1]) | (a[2 * x + 1] & b[2 * x]);
    }
}

/* Marks the changes of `triplet`, and replaces its `before` and `after` by compensated images,
 * which may be in planes 0 and 2. Returns 0 if no pixel differs from the raw images. */
static int detect_changes(ImageTriplet *triplet, const FaGlobalMotion *const global_motions[2],
                          uint8_t *const planes[FA_PLANE_COUNT], uint8_t *has_changes)
{
    if (!mark_changed_pixels(triplet, compute_change_threshold(global_motions[0]),
                             compute_change_threshold(global_motions[1]), has_changes))
        return 0;
    for (int i = 0; i < 2; i++) {
        const uint8_t **image = i ? &triplet->after : &triplet->before, *raw = *image;
        *image = compensate_global_motion(raw, global_motions[i], triplet->rows, triplet->cols,
                                          planes[4], planes[2 * i]);
        if (*image != raw)
            clear_compensated_changes(triplet, *image, global_motions[i], has_changes, 1 << i);
    }
    return 1;
}

static void estimate_flow(const uint8_t *const images[5], const FaGlobalMotion global_motions[4],
                          int long_lag, int short_lag, int rows, int cols, FaFlowScratch *scratch,
                          FaFlowVector *flow, uint8_t *transient_counts)
{
    const int stride = cols + 2 * FA_PADDING, flags_origin = FA_PADDING * (stride + 1),
              cell_count = rows * cols / (FA_CELL_SIZE * FA_CELL_SIZE);
    uint8_t *planes[FA_PLANE_COUNT], has_changes[MAX_CELLS_PER_SIDE];
    for (int i = 0; i < FA_PLANE_COUNT; i++)
        planes[i] = scratch->planes + i * (rows + 2 * FA_PADDING) * stride;
    ImageTriplet triplet = {NULL, images[2], NULL, planes[3] + flags_origin, rows, cols, stride};
    memset(flow, 0, (size_t)cell_count * sizeof *flow);
    memset(transient_counts, 0, (size_t)cell_count);
    /* Search from slow to fast motion: the long lag, the short lag, then downsampled images. */
    const SearchConfig long_lag_search = {1, 64, 1.f / (float)(FA_CELL_SIZE * long_lag), 0};
    const SearchConfig short_lag_search = {1, 96, 1.f / (float)(FA_CELL_SIZE * short_lag),
                                           5.5f * (float)short_lag / (float)long_lag};
    int unmatched_count = 1;
    for (int i = 0; i <= (short_lag < long_lag) && unmatched_count; i++) {
        const FaGlobalMotion *const motions[2] = {global_motions + i, global_motions + 3 - i};
        triplet.before = images[i], triplet.after = images[4 - i];
        const int is_changed = detect_changes(&triplet, motions, planes, has_changes);
        if (!i && !is_changed)
            return;
        for (int row = 0; !i && row < rows / FA_CELL_SIZE; row++)
            if (has_changes[row])
                count_transient_pixels(&triplet, row, transient_counts + row * cols / FA_CELL_SIZE);
        unmatched_count =
            match_image(&triplet, i ? short_lag_search : long_lag_search, scratch, flow);
    }
    for (int scale = 2; scale <= 4 && unmatched_count > 3; scale *= 2) {
        uint8_t **downsampled = planes + (scale == 2 ? 4 : 0);
        const uint8_t *sources[3] = {triplet.before, triplet.current, triplet.after};
        for (int i = 0; i < 3; i++)
            downsample_image(sources[i], triplet.rows, triplet.cols, downsampled[i]);
        uint8_t *changed = downsampled[3] + flags_origin;
        downsample_flags(triplet.changed, triplet.rows, triplet.cols, stride, changed);
        triplet = (ImageTriplet){downsampled[0], downsampled[1], downsampled[2], changed,
                                 rows / scale,   cols / scale,   stride};
        const SearchConfig coarse_search = {scale, 96,
                                            (float)scale * short_lag_search.velocity_scale, 2.75f};
        unmatched_count = match_image(&triplet, coarse_search, scratch, flow);
    }
    for (int i = 0; i < cell_count; i++)
        flow[i].weight *= scratch->changed_fraction[i];
}
