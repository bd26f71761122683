/* Frame differencing after global motion compensation, for estimate_flow. */

/* Three contiguous images, and the change flags of `current`: bit 0 is set where it differs from
 * `before`, and bit 1 where it differs from `after`. */
typedef struct {
    const uint8_t *before, *current, *after;
    uint8_t *changed; /* padded by FA_PADDING */
    int rows, cols, changed_stride;
} ImageTriplet;

enum {
    MAX_CELLS_PER_SIDE = FA_MAX_IMAGE_SIDE / FA_CELL_SIZE
};

/* Copies `src` into `padded`, and repeats its edges FA_PADDING times. */
static void pad_image(const uint8_t *restrict src, int rows, int cols, uint8_t *restrict padded)
{
    for (int y = -FA_PADDING; y < rows + FA_PADDING; y++, padded += cols + 2 * FA_PADDING) {
        const uint8_t *row = src + (y < 0 ? 0 : y < rows ? y : rows - 1) * cols;
        memset(padded, row[0], FA_PADDING);
        memcpy(padded + FA_PADDING, row, (size_t)cols);
        memset(padded + FA_PADDING + cols, row[cols - 1], FA_PADDING);
    }
}

static inline int is_shifted(const FaGlobalMotion *global_motion)
{
    return fabsf(global_motion->dx) + fabsf(global_motion->dy) > 0.15f;
}

/* Applies the gain, offset and bilinear translation of `global_motion` to `src`. Returns `dst`, or
 * `src` if they have no effect. `padded` is scratch for a padded image. */
static const uint8_t *compensate_global_motion(const uint8_t *src,
                                               const FaGlobalMotion *global_motion, int rows,
                                               int cols, uint8_t *restrict padded, uint8_t *dst)
{
    src = apply_gain(src, rows * cols, global_motion, dst);
    if (!is_shifted(global_motion))
        return src;
    pad_image(src, rows, cols, padded);
    /* Source position relative to the corner of the padding, in 1/16 pixel. */
    const int x_q4 = (int)(16 * (FA_PADDING - clamp(global_motion->dx, -7, 7)) + 0.5f);
    const int y_q4 = (int)(16 * (FA_PADDING - clamp(global_motion->dy, -7, 7)) + 0.5f);
    const uint16_t right_weight = x_q4 & 15, left_weight = 16 - right_weight,
                   bottom_weight = y_q4 & 15, top_weight = 16 - bottom_weight;
    const int stride = cols + 2 * FA_PADDING;
    for (int y = 0; y < rows; y++) {
        const uint8_t *a = padded + (y + y_q4 / 16) * stride + x_q4 / 16, *b = a + stride;
        for (int x = 0; x < cols; x++)
            dst[y * cols + x] =
                (uint16_t)((a[x] * left_weight + a[x + 1] * right_weight) * top_weight +
                           (b[x] * left_weight + b[x + 1] * right_weight) * bottom_weight + 128) >>
                8;
    }
    return dst;
}

static inline uint8_t compute_change_threshold(const FaGlobalMotion *global_motion)
{
    return (uint8_t)clamp(2.5f * global_motion->noise, FA_MIN_CHANGE, 40);
}

/* Writes the flags of one row, and returns their union. */
static inline uint8_t mark_changed_row(const uint8_t *restrict before,
                                       const uint8_t *restrict current,
                                       const uint8_t *restrict after, uint8_t before_threshold,
                                       uint8_t after_threshold, int cols, uint8_t *restrict changed)
{
    uint8_t flags = 0;
    for (int x = 0; x < cols; x++) {
        const uint8_t past_flag = abs_diff(current[x], before[x]) > before_threshold ? 1 : 0;
        const uint8_t future_flag = abs_diff(current[x], after[x]) > after_threshold ? 2 : 0;
        changed[x] = past_flag | future_flag;
        flags |= changed[x];
    }
    return flags;
}

/* Writes the flags of `triplet`, and whether each row of cells has any. Returns whether the image
 * has any. */
static int mark_changed_pixels(const ImageTriplet *triplet, uint8_t before_threshold,
                               uint8_t after_threshold, uint8_t *restrict has_changes)
{
    const int rows = triplet->rows, cols = triplet->cols;
    uint8_t image_flags = 0;
    memset(has_changes, 0, (size_t)rows / FA_CELL_SIZE);
    for (int y = 0; y < rows; y++) {
        const uint8_t flags =
            mark_changed_row(triplet->before + y * cols, triplet->current + y * cols,
                             triplet->after + y * cols, before_threshold, after_threshold, cols,
                             triplet->changed + y * triplet->changed_stride);
        has_changes[y / FA_CELL_SIZE] |= flags, image_flags |= flags;
    }
    return image_flags;
}

/* Adds half the gradient of row `y` of `image` to `thresholds`. */
static void add_gradient_tolerance(const uint8_t *restrict image, int y, int rows, int cols,
                                   uint8_t *restrict thresholds)
{
    const uint8_t *row = image + y * cols;
    const uint8_t *above = y ? row - cols : row, *below = y + 1 < rows ? row + cols : row;
    uint8_t padded[FA_MAX_IMAGE_SIDE + 2];
    memcpy(padded + 1, row, (size_t)cols);
    padded[0] = row[0], padded[cols + 1] = row[cols - 1];
    for (int x = 0; x < cols; x++) {
        const uint8_t gradient_x = abs_diff(padded[x], padded[x + 2]);
        const uint8_t gradient_y = abs_diff(above[x], below[x]);
        thresholds[x] =
            (uint8_t)(thresholds[x] + ((gradient_x > gradient_y ? gradient_x : gradient_y) >> 1));
    }
}

static inline void clear_unchanged_row(const uint8_t *restrict current,
                                       const uint8_t *restrict compensated,
                                       const uint8_t *restrict thresholds, int cols, uint8_t bit,
                                       uint8_t *restrict changed)
{
    for (int x = 0; x < cols; x++)
        changed[x] &= abs_diff(current[x], compensated[x]) > thresholds[x] ? 3 : 3 ^ bit;
}

/* Clears `bit` where `current` matches the `compensated` image. A pixel must differ from both the
 * raw and the compensated image, because compensation displaces static overlays such as captions.
 * After a translation the threshold grows by the local gradient, to tolerate misaligned edges. */
static void clear_compensated_changes(const ImageTriplet *triplet, const uint8_t *compensated,
                                      const FaGlobalMotion *global_motion,
                                      const uint8_t *has_changes, uint8_t bit)
{
    const int rows = triplet->rows, cols = triplet->cols;
    uint8_t thresholds[FA_MAX_IMAGE_SIDE];
    memset(thresholds, compute_change_threshold(global_motion), (size_t)cols);
    for (int y = 0; y < rows; y++) {
        if (!has_changes[y / FA_CELL_SIZE])
            continue;
        if (is_shifted(global_motion)) {
            memset(thresholds, compute_change_threshold(global_motion), (size_t)cols);
            add_gradient_tolerance(compensated, y, rows, cols, thresholds);
        }
        clear_unchanged_row(triplet->current + y * cols, compensated + y * cols, thresholds, cols,
                            bit, triplet->changed + y * triplet->changed_stride);
    }
}

/* Returns the sum of the FA_CELL_SIZE `column_counts` of cell `col`. */
static inline uint8_t sum_cell_columns(const uint8_t *column_counts, ptrdiff_t col)
{
    uint32_t packed_counts;
    memcpy(&packed_counts, column_counts + col * FA_CELL_SIZE, sizeof packed_counts);
    return (uint8_t)(packed_counts * 0x01010101 >> 24);
}

/* Counts the nonzero flags in each column of one row of cells. */
static inline void count_flags_per_column(const uint8_t *restrict flags, int cols, ptrdiff_t stride,
                                          uint8_t *restrict out)
{
    for (ptrdiff_t x = 0; x < cols; x++)
        out[x] = (uint8_t)(!!flags[x] + !!flags[stride + x] + !!flags[2 * stride + x] +
                           !!flags[3 * stride + x]);
}

static inline void add_transient_pixels(const uint8_t *restrict before,
                                        const uint8_t *restrict current,
                                        const uint8_t *restrict after,
                                        const uint8_t *restrict changed, int cols,
                                        uint8_t *restrict extremum_counts,
                                        uint8_t *restrict past_counts,
                                        uint8_t *restrict future_counts)
{
    for (int x = 0; x < cols; x++) {
        const uint8_t past_diff = abs_diff(current[x], before[x]),
                      future_diff = abs_diff(current[x], after[x]);
        const int exceeds_both =
            (past_diff > 2 * FA_MIN_CHANGE) & (future_diff > 2 * FA_MIN_CHANGE);
        extremum_counts[x] += (changed[x] == 3) & exceeds_both &
                              ((current[x] > before[x]) == (current[x] > after[x]));
        past_counts[x] += (changed[x] == 1) & (past_diff > 3 * FA_MIN_CHANGE);
        future_counts[x] += (changed[x] == 2) & (future_diff > 3 * FA_MIN_CHANGE);
    }
}

/* Counts, for each cell of `row`, the pixels that indicate a moving object, with or without a block
 * match: temporal extrema, which are brighter or darker than in both other images, and pairs of one
 * pixel that differs only from `before` and one that differs only from `after`. An illumination
 * change is monotonic and simultaneous, so it produces neither. */
static void count_transient_pixels(const ImageTriplet *triplet, int row, uint8_t *restrict out)
{
    const int cols = triplet->cols;
    uint8_t column_counts[3 * FA_MAX_IMAGE_SIDE];
    uint8_t *past_counts = column_counts + cols, *future_counts = past_counts + cols;
    memset(column_counts, 0, 3 * (size_t)cols);
    for (int y = row * FA_CELL_SIZE; y < (row + 1) * FA_CELL_SIZE; y++)
        add_transient_pixels(triplet->before + y * cols, triplet->current + y * cols,
                             triplet->after + y * cols,
                             triplet->changed + y * triplet->changed_stride, cols, column_counts,
                             past_counts, future_counts);
    for (int x = 0; x < cols / FA_CELL_SIZE; x++) {
        const uint8_t past = sum_cell_columns(past_counts, x),
                      future = sum_cell_columns(future_counts, x);
        out[x] =
            (uint8_t)(sum_cell_columns(column_counts, x) + 2 * (past < future ? past : future));
    }
}
