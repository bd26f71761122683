# Function multiversioning. A `cdef` function with the return type `multiversion_void` is compiled
# for the baseline ISA and for AVX2, each with its callees inlined, and the dynamic linker selects
# one. This needs GCC and glibc on x86-64; other builds have only the baseline version. The results
# are identical, because the compiler may neither reorder nor fuse floating-point operations.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define FA_MULTIVERSION_VOID __attribute__((target_clones("avx2", "default"), flatten)) void
    #else
    #define FA_MULTIVERSION_VOID void
    #endif
    """
    ctypedef void multiversion_void "FA_MULTIVERSION_VOID"
