# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# cython: cdivision=True
"""Training of sparse combinations by subspace iteration. combinations.py documents the arguments.

A basis is stored as panels of shape (FEATURE_DIM, PANEL_WIDTH), padded with zero columns.
"""

from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

include "_multiversion.pxi"
include "_validation.pxi"


# Cython cannot emit the pragma without which GCC vectorizes these loops along the wrong axis.
cdef extern from "c/compiler.h" nogil:
    """
    /* Adds `scale * row` to `out`. Both have FA_PANEL_WIDTH elements. */
    static inline void add_scaled_row(float scale, const float *restrict row, float *restrict out)
    {
        NO_UNROLL
        for (int j = 0; j < FA_PANEL_WIDTH; j++)
            out[j] += scale * row[j];
    }

    /* `count` must be a multiple of 4. */
    static inline float compute_squared_norm(const float *values, int count)
    {
        float sums[4] = {0};
        for (int i = 0; i < count; i += 4) {
            NO_UNROLL
            for (int j = 0; j < 4; j++)
                sums[j] += values[i + j] * values[i + j];
        }
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    """
    enum:
        FEATURE_DIM "FA_FEATURE_DIM"
        PANEL_WIDTH "FA_PANEL_WIDTH"
    void add_scaled_row(float scale, const float *row, float *out)
    float compute_squared_norm(const float *values, int count)

cdef enum:
    PANEL_SIZE = FEATURE_DIM * PANEL_WIDTH
    BATCH_SIZE = 4  # features whose coefficients fit in registers together
    # Of subspace iteration: for a new basis, and after its members have changed. More steps do not
    # lower the error of held-out features.
    INITIAL_STEP_COUNT = 3
    STEP_COUNT = 2

cdef float ZEROS[FEATURE_DIM]

cdef struct Problem:
    const float *features
    int sparsity, panel_count, max_iteration_count
    float error_bound, convergence_fraction
    # One element per feature that no basis covers yet.
    int32_t *rows
    float *errors
    uint8_t *is_member
    Py_ssize_t row_count
    int32_t *member_rows
    float *basis
    float *product


cdef inline void load_batch(const Problem *problem, const int32_t *rows, Py_ssize_t count,
                            const float **batch) noexcept nogil:
    """Point `batch` to the first features of `rows`, and to zeros beyond `count` of them."""
    cdef int i
    for i in range(BATCH_SIZE):
        batch[i] = problem.features + <Py_ssize_t>rows[i] * FEATURE_DIM if i < count else ZEROS


cdef inline void project_batch(const float **batch, const float *panel,
                               float *coefficients) noexcept nogil:
    """Set the (BATCH_SIZE, PANEL_WIDTH) `coefficients` to `batch @ panel`."""
    cdef float sums[BATCH_SIZE * PANEL_WIDTH]
    cdef Py_ssize_t d, i
    for i in range(BATCH_SIZE * PANEL_WIDTH):
        sums[i] = 0
    for d in range(FEATURE_DIM):
        for i in range(BATCH_SIZE):
            add_scaled_row(batch[i][d], panel + d * PANEL_WIDTH, sums + i * PANEL_WIDTH)
    memcpy(coefficients, sums, sizeof(sums))


cdef inline void accumulate_batch(const float **batch, const float *coefficients,
                                  float *panel) noexcept nogil:
    """Add `batch.T @ coefficients` to `panel`."""
    cdef Py_ssize_t d, j
    cdef float x0, x1, x2, x3
    for d in range(FEATURE_DIM):
        x0, x1, x2, x3 = batch[0][d], batch[1][d], batch[2][d], batch[3][d]
        for j in range(PANEL_WIDTH):
            panel[d * PANEL_WIDTH + j] += (
                (x0 * coefficients[j] + x1 * coefficients[PANEL_WIDTH + j])
                + (x2 * coefficients[2 * PANEL_WIDTH + j] + x3 * coefficients[3 * PANEL_WIDTH + j])
            )


cdef multiversion_void orthonormalize_basis(Problem *problem) noexcept nogil:
    """Apply the modified Gram-Schmidt process to the columns of `problem.basis`."""
    cdef float column[FEATURE_DIM]
    cdef float factors[PANEL_WIDTH]
    cdef float *panel
    cdef float squared_norm = 1
    cdef Py_ssize_t k, p, d, j, lane
    for k in range(problem.sparsity):
        lane = k % PANEL_WIDTH
        for d in range(FEATURE_DIM):
            column[d] = problem.basis[k // PANEL_WIDTH * PANEL_SIZE + d * PANEL_WIDTH + lane]
        for p in range(k // PANEL_WIDTH, problem.panel_count):
            panel = problem.basis + p * PANEL_SIZE
            memset(factors, 0, sizeof(factors))
            for d in range(FEATURE_DIM):
                add_scaled_row(column[d], panel + d * PANEL_WIDTH, factors)
            if p == k // PANEL_WIDTH:
                squared_norm = max(factors[lane], <float>1e-30)
                memset(factors, 0, (lane + 1) * sizeof(float))
            for j in range(PANEL_WIDTH):
                factors[j] /= squared_norm
            for d in range(FEATURE_DIM):
                add_scaled_row(-column[d], factors, panel + d * PANEL_WIDTH)
        squared_norm = 1 / sqrtf(squared_norm)
        for d in range(FEATURE_DIM):
            problem.basis[k // PANEL_WIDTH * PANEL_SIZE + d * PANEL_WIDTH + lane] = (
                column[d] * squared_norm
            )


cdef multiversion_void refine_basis(Problem *problem, Py_ssize_t member_count,
                                    int step_count) noexcept nogil:
    """Take `step_count` steps toward the top singular vectors of the features in `member_rows`."""
    cdef const float *batch[BATCH_SIZE]
    cdef float coefficients[BATCH_SIZE * PANEL_WIDTH]
    cdef Py_ssize_t i, p, step
    # This shift of the eigenvalues keeps the basis at full rank if the members have less.
    cdef float shift = <float>0.01 * member_count
    for step in range(step_count):
        for i in range(problem.panel_count * PANEL_SIZE):
            problem.product[i] = shift * problem.basis[i]
        for i from 0 <= i < member_count by BATCH_SIZE:
            load_batch(problem, problem.member_rows + i, member_count - i, batch)
            for p in range(problem.panel_count):
                project_batch(batch, problem.basis + p * PANEL_SIZE, coefficients)
                accumulate_batch(batch, coefficients, problem.product + p * PANEL_SIZE)
        problem.basis, problem.product = problem.product, problem.basis
        orthonormalize_basis(problem)


cdef multiversion_void compute_errors(Problem *problem) noexcept nogil:
    cdef const float *batch[BATCH_SIZE]
    cdef float coefficients[BATCH_SIZE * PANEL_WIDTH]
    cdef Py_ssize_t start, i, p, count
    for start from 0 <= start < problem.row_count by BATCH_SIZE:
        count = min(<Py_ssize_t>BATCH_SIZE, problem.row_count - start)
        load_batch(problem, problem.rows + start, count, batch)
        for i in range(count):
            problem.errors[start + i] = compute_squared_norm(batch[i], FEATURE_DIM)
        for p in range(problem.panel_count):
            project_batch(batch, problem.basis + p * PANEL_SIZE, coefficients)
            for i in range(count):
                problem.errors[start + i] -= compute_squared_norm(
                    coefficients + i * PANEL_WIDTH, PANEL_WIDTH
                )


cdef Py_ssize_t count_below(const Problem *problem, float bound) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(problem.row_count):
        count += problem.errors[i] < bound
    return count


cdef float find_selection_bound(const Problem *problem) noexcept nogil:
    """Return the error up to which a feature is selected: at least the `2 * sparsity` lowest."""
    cdef float bound = problem.error_bound, next_bound
    cdef Py_ssize_t i, count = count_below(problem, bound)
    while count < 2 * problem.sparsity and bound < INFINITY:
        next_bound = INFINITY
        for i in range(problem.row_count):
            if bound < problem.errors[i] < next_bound:
                next_bound = problem.errors[i]
        bound = next_bound
        for i in range(problem.row_count):
            count += problem.errors[i] == bound
    return bound


cdef void optimize_basis(Problem *problem) noexcept nogil:
    """Alternate between refining the basis and reassigning its members, and set `errors`."""
    cdef Py_ssize_t i, iteration, change_count, member_count = problem.row_count
    cdef float bound
    cdef bint is_selected
    memset(problem.basis, 0, problem.panel_count * PANEL_SIZE * sizeof(float))
    # Features are principal components, so the first axes are close to the solution.
    for i in range(problem.sparsity):
        problem.basis[i // PANEL_WIDTH * PANEL_SIZE + i * PANEL_WIDTH + i % PANEL_WIDTH] = 1
    memset(problem.is_member, True, member_count)
    memcpy(problem.member_rows, problem.rows, member_count * sizeof(int32_t))
    for iteration in range(problem.max_iteration_count):
        refine_basis(problem, member_count, STEP_COUNT if iteration else INITIAL_STEP_COUNT)
        compute_errors(problem)
        bound, member_count, change_count = find_selection_bound(problem), 0, 0
        for i in range(problem.row_count):
            is_selected = problem.errors[i] <= bound
            change_count += is_selected != problem.is_member[i]
            problem.is_member[i], problem.member_rows[member_count] = is_selected, problem.rows[i]
            member_count += is_selected
        if change_count <= problem.convergence_fraction * member_count:
            break


cdef void remove_covered_rows(Problem *problem) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(problem.row_count):
        problem.rows[count] = problem.rows[i]
        count += not problem.errors[i] < problem.error_bound
    problem.row_count = count


def train_combinations(const float[:, ::1] features not None, int32_t[::1] rows not None,
                       const int32_t[::1] row_counts not None, float error_bound,
                       Py_ssize_t min_member_count, int max_iteration_count,
                       float convergence_fraction, float[:, :, ::1] bases not None,
                       int32_t[::1] basis_counts not None):
    """`rows` is overwritten. `basis_counts` holds each region's maximum on entry."""
    cdef Py_ssize_t i, d, k, region, max_basis_count, basis_count = 0, row_count = 0
    require_shape("features", features.shape, (features.shape[0], FEATURE_DIM))
    require_shape("basis_counts", basis_counts.shape, (row_counts.shape[0],))
    require_range("sparsity", bases.shape[2], 1, FEATURE_DIM - 1)
    require_range("min_member_count", min_member_count, 1, 2**30)
    require_range("max_iteration_count", max_iteration_count, 1, 2**30)
    for i in range(rows.shape[0]):
        require_range("rows", rows[i], 0, features.shape[0] - 1)
    for region in range(row_counts.shape[0]):
        require_range("row_counts", row_counts[region], 0, rows.shape[0])
        require_range("basis_counts", basis_counts[region], 0, bases.shape[0])
        row_count += row_counts[region]
        basis_count += basis_counts[region]
    require_shape("rows", rows.shape, (row_count,))
    require_shape("bases", bases.shape, (basis_count, FEATURE_DIM, bases.shape[2]))

    cdef Problem problem
    problem.features, problem.sparsity = &features[0, 0], <int>bases.shape[2]
    problem.panel_count = (problem.sparsity + PANEL_WIDTH - 1) // PANEL_WIDTH
    problem.error_bound, problem.convergence_fraction = error_bound, convergence_fraction
    problem.max_iteration_count = max_iteration_count
    cdef Py_ssize_t basis_size = problem.panel_count * PANEL_SIZE
    cdef uint8_t[::1] scratch = bytearray(8 * basis_size + 9 * row_count + 64)
    problem.basis = <float *>(&scratch[0] + (-<size_t>&scratch[0] & 63))
    problem.product = problem.basis + basis_size
    problem.errors = problem.product + basis_size
    problem.member_rows = <int32_t *>(problem.errors + row_count)
    problem.is_member = <uint8_t *>(problem.member_rows + row_count)
    basis_count = row_count = 0
    with nogil:
        for region in range(row_counts.shape[0]):
            problem.rows, problem.row_count = &rows[0] + row_count, row_counts[region]
            row_count += row_counts[region]
            max_basis_count, basis_counts[region] = basis_counts[region], 0
            while problem.row_count >= min_member_count and basis_counts[region] < max_basis_count:
                optimize_basis(&problem)
                if count_below(&problem, error_bound) < min_member_count:
                    break
                orthonormalize_basis(&problem)  # a second pass removes the rounding error
                for d in range(FEATURE_DIM):
                    for k in range(problem.sparsity):
                        bases[basis_count, d, k] = problem.basis[
                            k // PANEL_WIDTH * PANEL_SIZE + d * PANEL_WIDTH + k % PANEL_WIDTH
                        ]
                basis_count += 1
                basis_counts[region] += 1
                remove_covered_rows(&problem)
