/* Standard headers and compiler-specific macros for kernels_tmpl.h. */
#ifndef FASTAD_COMPILER_H
#define FASTAD_COMPILER_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#define PRAGMA(text) _Pragma(#text)

/* Code between BEGIN_TARGET and END_TARGET may use ISA extensions beyond the build's baseline. MSVC
 * allows any intrinsic anywhere, and an emulated build must stay on the baseline. */
#if defined(FA_EMULATED) || !(defined(__GNUC__) || defined(__clang__))
#define BEGIN_TARGET(features)
#define END_TARGET
#elif defined(__clang__)
#define BEGIN_TARGET(features) \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#if defined(__GNUC__)
#define UNROLL(factor) PRAGMA(GCC unroll factor)
#else
#define UNROLL(factor)
#endif

/* GCC fully unrolls a short loop before vectorization, which then generates slower code. */
#if defined(__GNUC__) && !defined(__clang__)
#define NO_UNROLL UNROLL(1)
#else
#define NO_UNROLL
#endif

/* For a loop over 16 integers, which Clang would also unroll and leave scalar. */
#if defined(__clang__)
#define VECTORIZE_16 PRAGMA(clang loop unroll(disable) vectorize_width(16))
#else
#define VECTORIZE_16 NO_UNROLL
#endif

/* `bits` must not be 0. */
static inline int count_trailing_zeros(unsigned bits)
{
#if defined(__GNUC__)
    return __builtin_ctz(bits);
#else
    int count = 0;
    while (!(bits >> count & 1))
        count++;
    return count;
#endif
}

static inline int32_t load_pair(const int16_t *x)
{
    int32_t pair;
    memcpy(&pair, x, sizeof pair);
    return pair;
}

#endif
